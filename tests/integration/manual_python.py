"""Runs the manual's Python examples, on 4 ranks of `mesh: {tp: 2}` on two nodes.

A scene is named after its example. It calls `run` with the names that the example uses, and checks
those that it gets back.
"""

import os
import socket
import types

import megatron_on_cpu  # noqa: F401
import pytest
import torch
from manual import examples
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import rankmesh

RANK = int(os.environ["RANK"])


def readme_1(run):
    names = run(x=torch.ones(2), GPTModel=lambda _, pg_collection: pg_collection.tp.size())
    assert (names["x"].tolist(), names["model"]) == ([2, 2], 2)


def megatron_1(run):
    assert run(GPTModel=lambda _, pg_collection: pg_collection.dp.size())["model"] == 2


def axes_1(run):
    # test_torchtitan.py has the real one.
    sizes = []
    world_size = torch.distributed.get_world_size
    run(runpy=types.SimpleNamespace(run_module=lambda *_, **__: sizes.append(world_size())))
    assert sizes == [4]


def python_1(run):
    names = run(x=torch.ones(1, 1) * RANK, batch="abc")
    assert (names["y"].tolist(), names["lengths"]) == ([[1, 3]], [3, 3])


def python_2(run):
    with rankmesh.init() as pgs:
        layer = torch.nn.Linear(4, 4)
        tools = {"DistributedDataParallel": DistributedDataParallel, "fully_shard": fully_shard}
        run(pgs=pgs, model=layer, **tools)
        assert layer.weight.to_local().shape == (2, 4)


def recovery_1(run):
    generations = []

    def train(pgs):
        generations.append(pgs.generation())
        if pgs.generation() == 0:
            pgs.abort()
        pgs.world.barrier()

    run(refill_from_the_furthest_replica=lambda _: None, train=train)
    assert generations == [0, 1]


def recovery_2(run):
    with rankmesh.init() as pgs:
        names = run(pgs=pgs)
        names["smaller"].close()
    assert names["was"] == RANK


def remote_calls_1(run):
    with rankmesh.init() as pgs:
        names = run(pgs=pgs, x=2, score=lambda x, k: x * k)
    assert (names["s"], names["results"]) == (6, [6, 6])


def remote_calls_2(run):
    with rankmesh.init() as pgs:
        assert run(pgs=pgs)["score"](torch.ones(3)) == 3.0


def resharding_1(run):
    with rankmesh.init() as pgs:
        model = torch.nn.Linear(2, 2, bias=False).requires_grad_(False)
        model.weight.fill_(7 if RANK < 2 else 0)
        run(pgs=pgs, model=model, trains=RANK < 2, steps=range(2))
    assert model.weight.unique().item() == 7


def resharding_2(run):
    names = run(fused=torch.zeros(4, 3), ffn=4, hidden=3, tp_rank=1)
    assert [shard.offset for shard in names["targets"].values()] == [(2, 0)] * 2


def resharding_3(run):
    with rankmesh.init() as pgs:
        torch.manual_seed(0)
        model = torch.nn.Linear(2, 2).requires_grad_(False)
        run(pgs=pgs, model=model)
        model.bias += RANK == 3
        with pytest.raises(rankmesh.MismatchError, match=r'"bias" along dp and tp: .* rank 3'):
            run(pgs=pgs, model=model)


def resharding_4(run):
    with rankmesh.init() as pgs, socket.create_server(("127.0.0.1", 0)) as probe:
        address = pgs.world.broadcast_object(f"127.0.0.1:{probe.getsockname()[1]}", 0)
        probe.close()
        pgs.world.barrier()
    model = torch.nn.Linear(2, 2, bias=False).requires_grad_(False)
    model.weight.fill_(7 if RANK < 3 else 0)
    if RANK < 3:

        def join_jobs(_, jobs, job):
            return rankmesh.join_jobs(address, jobs, job, rank=RANK, size=3, device="cpu")

        run(model=model, rankmesh=types.SimpleNamespace(join_jobs=join_jobs))
        return
    jobs = ["trainer", "server"]
    with rankmesh.join_jobs(address, jobs, "server", rank=0, size=1, device="cpu") as both:
        both.world.serve("update_weights", lambda: None)
        both.world.plan_reshard({}, model).run()
    assert model.weight.unique().item() == 7


def status_1(run):
    address = f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}"
    here = types.SimpleNamespace(status=lambda _: rankmesh.status(address))
    with rankmesh.init() as pgs:
        pgs.world.barrier()
        assert RANK > 0 or len(run(pgs=pgs, rankmesh=here)["report"]["ranks"]) == 4
        pgs.world.barrier()


def testing_1(run):
    run()["test_gather"]()


for name, text in examples("python").items():

    def run(text=text, name=name, **names):
        names = {"rankmesh": rankmesh} | names
        exec(compile(text, name, "exec"), names)
        return names

    globals()[name.replace("-", "_")](run)
print("done\n", end="")
