"""A fake rank, `init` over torch's fake process group, and mock groups in rankmesh.autograd."""

from unittest.mock import MagicMock, Mock

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.testing import assert_close
from torch.testing._internal.distributed.fake_pg import FakeStore

import rankmesh
from rankmesh import autograd
from rankmesh.testing import FakeRank, RecordedCall, run_ranks

HUGE = {"world_size": 4096, "mesh": {"tp": 8}}


def test_a_fake_rank_answers_and_records_its_calls():
    fake = FakeRank(HUGE, rank=1337)
    pgs, x = fake.groups(), torch.ones(3, 2)
    assert pgs.tp.ranks() == list(range(1336, 1344))
    assert pgs.tp.all_gather(x).shape == (24, 2)
    pgs.dp.all_reduce_async(x).wait()
    assert x[0, 0] == 512
    assert fake.calls() == [("tp", "all_gather", 24), RecordedCall("dp", "all_reduce", 24)]
    assert (fake.bytes(), fake.bytes("tp"), fake.bytes(operation="barrier")) == (48, 24, 0)
    fake.clear_calls()
    assert fake.calls() == []
    assert not dist.is_initialized()


def test_a_fake_rank_receives_what_was_queued():
    fake = FakeRank(None, 3, world_size=16, pp=4)
    pp, x = fake.groups().pp, torch.ones(2)
    pp.recv(x, 1)
    assert x.tolist() == [0, 0]
    with pytest.raises(rankmesh.ArgumentError, match="will_receive"):
        pp.recv_object(1)
    for value in [torch.tensor([4.0, 5.0]), {"a": torch.ones(3)}, {"step": range(3)}, b"ab", []]:
        fake.will_receive("pp", value)
    pp.recv(x, 1)
    assert x.tolist() == [4, 5]
    assert_close(pp.recv_dict(1), {"a": torch.ones(3)})
    assert pp.recv_object(1) == {"step": range(3)}
    assert pp.broadcast_object(None, root=1) == b"ab"
    assert pp.recv_object(1) == []
    with pytest.raises(rankmesh.UnsetGroupError):
        fake.will_receive("nowhere", 1)


def test_a_fake_rank_answers_a_remote_call_itself():
    tp = FakeRank(HUGE, rank=1337).groups().tp
    tp.serve("double", lambda number: 2 * number)
    assert tp.call(0, "double", 21) == 42


@pytest.mark.parametrize("rank", [-1, 4096])
def test_a_fake_rank_must_be_in_the_job(rank):
    with pytest.raises(rankmesh.Error, match=f"{rank}.*4096|{rank}.*4095"):
        FakeRank(HUGE, rank=rank)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_fake_rank_has_the_shards_of_its_place_in_the_mesh(device):
    with FakeRank(HUGE, rank=1337) as fake:
        assert (dist.get_rank(), dist.get_world_size()) == (1337, 4096)
        own = init_device_mesh("cpu", (512, 8))
        for mesh in (fake.groups().device_mesh("dp", "tp"), own):
            assert tuple(mesh.get_coordinate()) == (167, 1)
            x = distribute_tensor(torch.ones(335, 11, device=device), mesh, [Shard(0), Shard(1)])
            assert x.to_local().shape == (1, 2)
            assert x.redistribute(mesh, [Shard(0), Replicate()]).to_local().shape == (1, 11)
    assert not dist.is_initialized()


def test_a_fake_rank_runs_a_step_of_fsdp2_and_tp():
    with FakeRank(HUGE, rank=1337) as fake:
        mesh = fake.groups().device_mesh("dp", "tp")
        with torch.device("meta"):
            model = nn.Sequential(nn.Linear(512, 4096, False), nn.Linear(4096, 512, False))
        parallelize_module(model, mesh["tp"], {"0": ColwiseParallel(), "1": RowwiseParallel()})
        fully_shard(model, mesh=mesh["dp"])
        assert [each.to_local().shape for each in model.parameters()] == [(1, 512), (1, 512)]
        model.to_empty(device="cpu")
        model(torch.ones(2, 512)).sum().backward()
        assert model[0].weight.grad.shape == (4096, 512)
    assert fake.bytes("tp", "all_reduce") + fake.bytes("tp", "all_reduce_fused") == 2 * 512 * 4
    assert fake.bytes("dp", "reduce_scatter") == 2 * 512 * 512 * 4


def test_torch_sees_the_fake_rank_that_was_used_last_and_then_the_process_again():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    real = dist.group.WORLD
    try:
        first, second = FakeRank(HUGE, rank=5), FakeRank(HUGE, rank=6)
        assert dist.group.WORLD is real
        for fake, rank in [(first, 5), (second, 6), (first, 5)]:
            assert fake.groups().device_mesh("tp").get_local_rank() == dist.get_rank() == rank
        assert run_ranks({"world_size": 2}, lambda pgs: dist.get_rank()) == [0, 1]
        first.close()
        assert dist.get_rank() == 6
        dist.destroy_process_group()
        assert dist.group.WORLD is real
        dist.all_reduce(torch.ones(1))
    finally:
        dist.destroy_process_group()


def test_a_fake_rank_cannot_replace_the_default_group_of_an_in_process_rank():
    with pytest.raises(rankmesh.testing.RankError, match="cannot see a FakeRank inside run_ranks"):
        run_ranks({"world_size": 2}, lambda pgs: FakeRank(HUGE, 5).groups().device_mesh("tp"))


def test_a_real_job_takes_over_from_a_fake_rank_that_was_left_open():
    FakeRank(HUGE, rank=5).groups().world.torch()
    with rankmesh.init(device="cpu") as pgs:
        assert pgs.device_mesh("dp").size() == dist.get_world_size() == 1
    assert not dist.is_initialized()


@pytest.mark.parametrize("backend", ["fake", "cpu:fake"])
def test_init_over_torchs_fake_group_gives_a_fake_rank(backend):
    dist.init_process_group(backend, rank=1337, world_size=4096, store=FakeStore())
    try:
        with rankmesh.init(tp=8, pp=16) as pgs:
            assert (pgs.rank(), pgs.world_size(), pgs.pp.rank()) == (1337, 4096, 5)
            assert pgs.tp.all_gather(torch.ones(2)).shape == (16,)
            assert tuple(pgs.device_mesh("dp", "tp").get_coordinate()) == (7, 1)
        assert dist.get_backend() == backend
        with pytest.raises(rankmesh.SetupError, match=r"fake process group.*device cuda"):
            rankmesh.init(tp=8, device="cuda")
        with pytest.raises(rankmesh.Error, match="4096"):
            rankmesh.init({"world_size": 8})
    finally:
        dist.destroy_process_group()


def test_init_at_torchs_fake_store_gives_a_fake_rank():
    with rankmesh.init(tp=8, store=FakeStore(), rank=9, world_size=64) as pgs:
        assert pgs.tp.ranks() == list(range(8, 16))


FUNCTIONS = [
    (autograd.copy_to_region, (), ["all_reduce"]),
    (autograd.reduce_from_region, (), ["all_reduce"]),
    (autograd.scatter_to_region, (1,), ["all_gather"]),
    (autograd.gather_from_region, (-1,), ["all_gather"]),
    (autograd.all_gather, (1,), ["all_gather", "reduce_scatter"]),
    (autograd.reduce_scatter, (1,), ["reduce_scatter", "all_gather"]),
    (autograd.all_to_all, (0, 1), ["all_to_all", "all_to_all"]),
    (autograd.ring_shift, (1,), ["ring_shift", "ring_shift"]),
]


def both_passes(function, group, arguments, offset=0):
    x = (torch.arange(18.0).view(3, 6) + offset).requires_grad_()
    y = function(group, x, *arguments)
    y.square().sum().backward()
    return y.detach(), x.grad


def test_every_function_of_autograd_is_tested():
    public = {each for name, each in vars(autograd).items() if name[0].islower()}
    assert public == {function for function, _, _ in FUNCTIONS}


@pytest.mark.parametrize(("function", "arguments", "operations"), FUNCTIONS)
def test_a_mock_gets_the_calls_that_a_real_group_would(function, arguments, operations):
    def body(pgs):
        spy = Mock(wraps=pgs.tp)
        found = both_passes(function, spy, arguments, pgs.rank())
        assert_close(found, both_passes(function, pgs.tp, arguments, pgs.rank()))
        return [name for name, _, _ in spy.method_calls if name not in ("rank", "size")]

    assert run_ranks({"mesh": {"tp": 3}}, body) == [operations] * 3


@pytest.mark.parametrize("make", [Mock, MagicMock, lambda: Mock(spec=rankmesh.Group)])
@pytest.mark.parametrize(("function", "arguments"), [each[:2] for each in FUNCTIONS[2:]])
def test_a_mock_without_results_gives_those_of_a_fake_rank(make, function, arguments):
    group = make()
    group.size.return_value, group.rank.return_value = 3, 1
    fake = FakeRank({"world_size": 3}, rank=1).groups().world
    assert_close(both_passes(function, group, arguments), both_passes(function, fake, arguments))


def test_a_mocks_own_result_is_used_and_left_alone():
    result = torch.full((4,), 7.0)
    group = Mock(**{"all_gather.return_value": result})
    assert autograd.all_gather(group, torch.ones(2, requires_grad=True), 0).tolist() == [7] * 4
    assert not result.requires_grad


def test_a_mock_is_told_what_it_lacks():
    with pytest.raises(rankmesh.ArgumentError, match=r"set `size\.return_value`"):
        autograd.scatter_to_region(Mock(), torch.ones(4), 0)
    with pytest.raises(rankmesh.ArgumentError, match="equal shares for 3 members"):
        autograd.scatter_to_region(Mock(**{"size.return_value": 3}), torch.ones(4), 0)
