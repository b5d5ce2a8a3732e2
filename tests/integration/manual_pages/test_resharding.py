"""The examples of docs/resharding.md."""

import socket
import types

import pytest
import torch
from manual import RANK

import rankmesh

ELSEWHERE = {"weight_sync.py": "tests/integration/test_reshard.py"}


def python_1(run):
    with rankmesh.init() as pgs:
        model = torch.nn.Linear(2, 2, bias=False).requires_grad_(False)
        model.weight.fill_(7 if RANK < 2 else 0)
        run(pgs=pgs, model=model, trains=RANK < 2, steps=range(2))
    assert model.weight.unique().item() == 7


def python_2(run):
    names = run(fused=torch.zeros(4, 3), ffn=4, hidden=3, tp_rank=1)
    assert [shard.offset for shard in names["targets"].values()] == [(2, 0)] * 2


def python_3(run):
    with rankmesh.init() as pgs:
        torch.manual_seed(0)
        model = torch.nn.Linear(2, 2).requires_grad_(False)
        run(pgs=pgs, model=model)
        model.bias += RANK == 3
        with pytest.raises(rankmesh.MismatchError, match=r'"bias" along dp and tp: .* rank 3'):
            run(pgs=pgs, model=model)


def python_4(run):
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
