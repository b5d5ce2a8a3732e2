"""Under run_ranks, each rank has its own torch.distributed and its own random generator."""

import contextlib
import copy
import os
import runpy
import subprocess
import sys
import threading
import unittest
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
import torch.distributed.checkpoint as dcp
import torch.nn.functional as F
from torch import nn
from torch.distributed import distributed_c10d as c10d
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import loss_parallel
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode, is_in_torch_dispatch_mode
from torch.utils.checkpoint import checkpoint

import rankmesh
from rankmesh.testing import DeadlockError, Fault, RankError, run_ranks

FOUR = {"mesh": {"dp": 2, "tp": 2}}


def sockets():
    links = []
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            links.append(os.readlink(f"/proc/self/fd/{name}"))
    return {link for link in links if link.startswith("socket:")}


def test_the_example_of_fsdp2_and_tp_matches_an_unsharded_run():
    example = runpy.run_path(Path(__file__).parents[2] / "examples/fsdp_tp_test.py")
    example["test_matches_an_unsharded_run"]()


def test_each_rank_has_a_default_group():
    def body(pgs):
        total = torch.tensor(dist.get_rank())
        dist.all_reduce(total)
        names = [None] * 4
        dist.all_gather_object(names, f"rank {dist.get_rank()}")
        assert dist.group.WORLD is pgs.world.torch()
        return dist.get_rank(), dist.get_world_size(), dist.get_rank(pgs.tp.torch()), total, names

    names = [f"rank {rank}" for rank in range(4)]
    assert run_ranks(FOUR, body) == [(rank, 4, rank % 2, 6, names) for rank in range(4)]


@pytest.mark.parametrize("backend", [None, "gloo", "nccl"])
def test_new_group_and_init_device_mesh_open_no_socket(backend):
    before = sockets()

    def body(pgs):
        total = torch.tensor(dist.get_rank())
        for _ in range(2):
            group = dist.new_group([3, 0, 1], backend=backend)
            if dist.get_rank() == 2:
                assert group == dist.GroupMember.NON_GROUP_MEMBER
            else:
                assert dist.get_process_group_ranks(group) == [0, 1, 3]
                dist.all_reduce(total, group=group)
                dist.destroy_process_group(group)
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("outer", "inner"))
        column = funcol.all_reduce(torch.tensor([dist.get_rank()]), "sum", mesh["outer"])
        assert sockets() <= before
        return total.item(), column.item()

    assert run_ranks(FOUR, body) == [(12, 2), (12, 4), (2, 2), (12, 4)]


@pytest.mark.parametrize("ranks", [[0, 0], [0, 4], [-1]])
def test_new_group_refuses_what_torch_refuses(ranks):
    def body(pgs):
        with pytest.raises(ValueError, match="each rank must be from 0 to 3, with no repeats"):
            dist.new_group(ranks)

    run_ranks(FOUR, body)


@pytest.mark.parametrize("own_mesh", [True, False])
def test_dtensors_caches_never_give_a_rank_the_mesh_of_another(own_mesh):
    whole = torch.arange(35.0).view(5, 7)

    def body(pgs):
        mesh = pgs.device_mesh("dp", "tp") if own_mesh else init_device_mesh("cpu", (2, 2))
        x = distribute_tensor(whole, mesh, [Shard(0), Shard(1)])
        y = (x @ x.t()).redistribute(mesh, [Shard(1), Shard(0)])
        assert tuple(y.device_mesh.get_coordinate()) == divmod(pgs.rank(), 2)
        return y.full_tensor()

    for seed in range(2):  # The second run must not find what the first has left in the caches.
        assert_close(run_ranks(FOUR, body, seed=seed), [whole @ whole.t()] * 4)


def test_ranks_share_the_shape_of_a_result_only_if_their_arguments_agree():
    def body(pgs):
        x = DTensor.from_local(torch.ones(pgs.rank() // 2 + 1).long(), pgs.device_mesh("tp"))
        y = x * [1, 1.0][pgs.tp.rank()]
        return len(y), y.dtype

    expected = [(size, dtype) for size in (1, 2) for dtype in (torch.int64, torch.float32)]
    assert run_ranks(FOUR, body) == expected


def test_a_rank_that_leaves_loss_parallel_does_not_end_it_for_the_others():
    logits, targets = torch.randn(3, 8), torch.tensor([1, 7, 4])

    def body(pgs):
        sharded = distribute_tensor(logits, pgs.device_mesh("tp"), [Shard(1)])
        with loss_parallel():
            loss = F.cross_entropy(sharded, targets).full_tensor()
            if pgs.rank() == 1:
                pgs.tp.barrier()
        if pgs.rank() == 0:
            pgs.tp.barrier()
        return loss

    assert_close(run_ranks({"mesh": {"tp": 2}}, body), [F.cross_entropy(logits, targets)] * 2)


def test_ddp_averages_the_gradients():
    x = torch.randn(4, 3)

    def body(pgs):
        model = nn.parallel.DistributedDataParallel(nn.Linear(3, 2))
        for _ in range(2):  # DDP rebuilds its buckets in the second step.
            model.zero_grad()
            model(x[dist.get_rank()]).sum().backward()
        return model.module.weight.detach(), model.module.weight.grad

    results = run_ranks(FOUR, body)
    assert_close(results, [(results[0][0], x.mean(0).expand(2, 3))] * 4)


def test_a_pipeline_gives_the_gradients_of_the_whole_model():
    whole = nn.Sequential(*(nn.Linear(4, 4) for _ in range(4)))
    x, target = torch.randn(8, 4), torch.randn(8, 4)

    def body(pgs):
        layer = copy.deepcopy(whole[pgs.rank()])
        stage = PipelineStage(layer, pgs.rank(), 4, torch.device("cpu"), group=pgs.pp.torch())
        schedule = Schedule1F1B(stage, 4, loss_fn=F.mse_loss)
        schedule.step(*[x][: stage.is_first], target=target if stage.is_last else None)
        return layer.weight.grad

    gradients = run_ranks({"mesh": {"pp": 4}}, body)
    F.mse_loss(whole(x), target).backward()
    assert_close(gradients, [layer.weight.grad for layer in whole])


def test_a_distributed_checkpoint_is_saved_in_the_background_and_loaded(tmp_path):
    whole = torch.randn(4, 6)

    def body(pgs):
        mesh = pgs.device_mesh("dp", "tp")
        saved = {"x": distribute_tensor(whole, mesh, [Shard(0), Shard(1)])}
        dcp.async_save(saved, checkpoint_id=tmp_path).result()
        loaded = {"x": distribute_tensor(torch.zeros(4, 6), mesh, [Shard(1), Replicate()])}
        dcp.load(loaded, checkpoint_id=tmp_path)
        return loaded["x"].full_tensor()

    assert_close(run_ranks(FOUR, body), [whole] * 4)


def test_threads_and_served_functions_act_for_their_rank():
    def identify():
        return dist.get_rank(), torch.initial_seed()

    def body(pgs):
        torch.manual_seed(10 + pgs.rank())
        found = []
        thread = threading.Thread(target=lambda: found.append(identify()))
        thread.start()
        thread.join()
        pgs.world.serve("identify", identify)
        pgs.world.barrier()
        return found[0], pgs.world.call(1 - pgs.rank(), "identify")

    assert run_ranks({"world_size": 2}, body) == [((0, 10), (1, 11)), ((1, 11), (0, 10))]


def test_a_rank_that_destroys_its_default_group_leaves_those_of_the_others():
    def body(pgs):
        mesh = pgs.device_mesh("tp")
        if pgs.rank() < 2:
            dist.destroy_process_group()
        pgs.world.barrier()
        return dist.is_initialized() and funcol.all_reduce(torch.ones(1), "sum", mesh).item()

    assert run_ranks(FOUR, body) == [False, False, 2, 2]


def test_the_default_group_follows_a_shrink():
    def body(pgs):
        with pytest.raises(RuntimeError):
            dist.barrier()
        pgs.shrink("dp")
        total = torch.ones(1)
        dist.all_reduce(total)
        return dist.get_rank(), total.item()

    spec = {"world_size": 3, "runtime": {"spares": 0}}
    assert run_ranks(spec, body, faults=[Fault("die", 0, "world")]) == [None, (0, 2), (1, 2)]


def test_a_deadlock_in_torchs_calls_is_found():
    def body(pgs):
        groups = [dist.new_group(), dist.new_group()]
        dist.barrier(groups[dist.get_rank()])

    with pytest.raises(DeadlockError):
        run_ranks({"world_size": 2}, body)


def draw(pause):
    """Draws numbers in each way that torch has. Other ranks draw theirs during `pause`."""
    ones = torch.ones(16)
    drawn = []
    for way in [
        lambda: torch.randn(4),
        lambda: torch.rand_like(ones),
        lambda: torch.randint(99, (4,)),
        lambda: torch.randperm(9),
        lambda: torch.normal(0.0, 1.0, (4,)),
        lambda: torch.normal(ones, ones),
        lambda: torch.multinomial(ones, 4),
        lambda: torch.poisson(ones),
        lambda: torch.distributions.Dirichlet(ones).sample(),
        lambda: torch.rand(4, generator=torch.default_generator),
        lambda: torch.rand(4, generator=torch.Generator().manual_seed(1)),
        lambda: torch.tensor(list(torch.utils.data.random_split(range(9), [5, 4])[0])),
        lambda: nn.Linear(3, 3).weight.detach(),
        lambda: nn.init.trunc_normal_(torch.empty(4)),
        lambda: F.dropout(ones),
        lambda: torch.native_dropout(ones, 0.5, True)[0],
        lambda: F.rrelu(-ones, training=True),
        lambda: F.scaled_dot_product_attention(*[ones.view(1, 4, 4)] * 3, dropout_p=0.5),
        torch.inference_mode()(lambda: torch.randn(4)),
        torch.get_rng_state,
    ]:
        drawn.append(way())
        pause()

    state = torch.get_rng_state()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(torch.initial_seed() + 1)
        pause()
        drawn.append(torch.randn(4))
    assert torch.equal(torch.get_rng_state(), state)

    for reentrant in (False, True):
        x = ones.clone().requires_grad_()
        y = checkpoint(F.dropout, x, use_reentrant=reentrant)
        pause()
        y.sum().backward()
        assert torch.equal(x.grad, y)
        drawn.append(x.grad)
    return drawn


def test_a_seeded_rank_draws_what_a_process_would():
    def body(pgs):
        torch.manual_seed(pgs.rank())
        return draw(pgs.world.barrier)

    for rank, drawn in enumerate(run_ranks(FOUR, body)):
        torch.manual_seed(rank)
        assert_close(drawn, draw(lambda: None), rtol=0, atol=0)


def test_unseeded_ranks_differ_and_follow_the_callers_seed():
    def run(seed, delays):
        torch.manual_seed(seed)
        return run_ranks(FOUR, lambda pgs: (pgs.tp.barrier(), torch.rand(()).item()), seed=delays)

    assert run(1, delays=1) == run(1, delays=2)
    assert len({*run(1, delays=1), *run(2, delays=1)}) == 8


class PassingMode(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        return function(*arguments, **options or {})


def state_of_process():
    tables = ["pg_map", "pg_names", "pg_group_ranks", "tags_to_pg", "group_count"]
    return (
        [copy.copy(getattr(c10d._world, table)) for table in tables],
        dist.group.WORLD,
        dict(vars(c10d)),
        torch.get_rng_state().tolist(),
        (torch.default_generator, torch.random.default_generator, threading.Thread.start),
        is_in_torch_dispatch_mode(),
    )


@pytest.fixture(params=["none", "torch's", "ours"])
def default_group(request):
    if request.param == "none":
        yield None
    elif request.param == "ours":
        with rankmesh.init(device="cpu") as pgs:
            yield pgs.world.torch()
    else:
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        yield dist.group.WORLD
        dist.destroy_process_group()


@pytest.mark.parametrize("fails", [False, True])
def test_the_process_keeps_its_own_state(default_group, fails):
    def body(pgs):
        assert dist.get_world_size() == 2
        torch.manual_seed(5)
        DTensor.from_local(torch.randn(2), init_device_mesh("cpu", (2,)), [Shard(0)]).full_tensor()
        dist.new_group()
        # Rank 0 enters a mode first and leaves it first, so rank 1 restores a flag that is set.
        if pgs.rank() == 1:
            pgs.world.barrier()
        with PassingMode():
            for _ in range(2):
                pgs.world.barrier()
        if pgs.rank() == 0:
            pgs.world.barrier()
        if fails:
            raise KeyError("planted")
        dist.destroy_process_group()

    mesh = default_group and init_device_mesh("cpu", (1,))
    before = state_of_process()
    with pytest.raises(RankError, match="planted") if fails else contextlib.nullcontext():
        run_ranks({"world_size": 2}, body)
    assert state_of_process() == before
    if mesh:
        x = DTensor.from_local(torch.ones(2), mesh, [Replicate()])
        assert funcol.all_reduce(x.to_local(), "sum", mesh).tolist() == [1, 1]


def test_ranks_may_import_different_parts_of_torch_at_once():
    program = """
import importlib
from rankmesh.testing import run_ranks
parts = ["_dynamo", "distributed.fsdp", "distributed.tensor", "distributed.pipelining", "_inductor",
         "distributed.checkpoint", "distributed.tensor.parallel", "fx.experimental.proxy_tensor"]
run_ranks({"world_size": 8}, lambda pgs: importlib.import_module("torch." + parts[pgs.rank()]))"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=300)


def skip_as_unittest(reason):
    raise unittest.SkipTest(reason)


@pytest.mark.parametrize(
    ("end", "outcome"),
    [
        (pytest.skip, pytest.skip.Exception),
        (pytest.xfail, pytest.xfail.Exception),
        (skip_as_unittest, unittest.SkipTest),
        (pytest.fail, RankError),
    ],
)
def test_a_rank_can_skip_the_test(end, outcome):
    def body(pgs):
        if pgs.rank() == 2:
            end("not today")
        pgs.world.barrier()

    with pytest.raises(BaseException, match="not today") as caught:
        run_ranks(FOUR, body)
    assert caught.type is outcome
