"""DTensors of every placement, FSDP2's among them, on 4 ranks."""

import itertools
import resource

import pytest
import torch
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec, ShardOrderEntry, TensorMeta
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import rankmesh


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


def memory_stays_under_the_cap(pgs):
    """Both ends must stage all of it."""
    shape, rank = (8192, 8192), pgs.rank()
    source = torch.full((8192, 2048), float(rank))
    target = torch.ones(8192, 2048, dtype=torch.half).T
    pgs.world.plan_reshard({"w": source[:9]} if rank == 0 else {}, {"w": target[:, :9].T}).run()
    before = peak_mib()
    pgs.world.plan_reshard(
        {"w": rankmesh.Shard(source, shape, (0, 2048 * rank))},
        {"w": rankmesh.Shard(target, shape, (2048 * rank, 0))},
        buffer_bytes=4 << 20,
    ).run()
    assert peak_mib() - before <= 6, peak_mib() - before
    assert [part.unique().item() for part in target.chunk(4, 1)] == [0, 1, 2, 3]


def every_placement_becomes_every_other(pgs, mesh):
    placements = list(itertools.product([Replicate(), Shard(0), Shard(1)], repeat=2))
    wholes, sources, targets = {}, {}, {}
    for shape, start, end in itertools.product([(7, 5), (1, 3)], placements, placements):
        name = f"{shape} {start} {end}"
        wholes[name] = torch.randn(shape)
        sources[name] = distribute_tensor(wholes[name], mesh, start, src_data_rank=None)
        targets[name] = distribute_tensor(torch.zeros(shape), mesh, end, src_data_rank=None)
    pgs.world.plan_reshard(sources, targets).run()
    for name, whole in wholes.items():
        assert torch.equal(targets[name].full_tensor(), whole), name


def a_shard_order_is_followed(pgs, mesh):
    dp, tp = mesh.get_coordinate()
    for length in (8, 7):
        whole = torch.arange(float(length))
        meta = TensorMeta(whole.shape, whole.stride(), whole.dtype)
        order = (ShardOrderEntry(tensor_dim=0, mesh_dims=(1, 0)),)
        spec = DTensorSpec(mesh, (Shard(0), Shard(0)), meta, shard_order=order)
        own = whole.chunk(2)[tp].chunk(2)[dp]
        source, target = (DTensor(x, spec, requires_grad=False) for x in (own, own * 0))
        moved = torch.zeros(length)
        pgs.world.plan_reshard({"a": source, "b": whole}, {"a": moved, "b": target}).run()
        assert torch.equal(moved, whole)
        assert torch.equal(target.to_local(), own)


def fsdp_over_tensor_parallelism_is_followed_through_offloading(pgs, mesh):
    for hidden in (8, 6, 7):
        plain = nn.Sequential(nn.Linear(5, hidden), nn.Linear(hidden, 5))
        model = nn.Sequential(nn.Linear(5, hidden), nn.Linear(hidden, 5))
        parallelize_module(model, mesh["tp"], {"0": ColwiseParallel(), "1": RowwiseParallel()})
        fully_shard(model, mesh=mesh["dp"])
        followed = pgs.world.plan_reshard(dict(model.named_parameters()), plain.state_dict())
        detached = pgs.world.plan_reshard(model.state_dict(), plain.state_dict())
        detached.run()
        model.double().float()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.add_(1)
        with pytest.raises(rankmesh.MismatchError, match="given other storage"):
            detached.run()
        followed.run()
        for ours, theirs in zip(plain.parameters(), model.parameters(), strict=True):
            assert torch.equal(ours, theirs.full_tensor()), (hidden, theirs.placements)


def fsdp_is_followed_from_a_part_of_the_model_and_on_ranks_with_empty_shards(pgs):
    model = fully_shard(nn.Sequential(nn.Linear(4, 1, bias=False)), mesh=pgs.device_mesh("world"))
    source = torch.zeros(1, 4)
    for given in model[0], dict(model[0].named_parameters()):
        move = pgs.world.plan_reshard({"weight": source}, given)
        for _ in range(2):
            source += 1
            move.run()
            with torch.no_grad():
                assert model(torch.ones(4)) == source.sum()


def the_older_fsdp_is_refused(pgs):
    model = FullyShardedDataParallel(nn.Linear(4, 4), device_id=torch.device("cpu"))
    for given in model, model.state_dict(), model.state_dict:
        with pytest.raises(rankmesh.MismatchError, match="use fully_shard"):
            pgs.world.plan_reshard(nn.Linear(4, 4), given)


def what_holds_no_values_is_refused(pgs, mesh):
    partial = DTensor.from_local(torch.ones(2), mesh["tp"], [Partial()])
    with pytest.raises(
        rankmesh.MismatchError, match=r'"grad" on ranks \[2, 3\]: .* Partial\(sum\)'
    ):
        pgs.world.plan_reshard({"grad": partial} if pgs.rank() > 1 else {}, {})
    askew = DTensor.from_local(torch.ones(3), mesh["tp"], [Shard(0)], shape=(4,), stride=(1,))
    with pytest.raises(rankmesh.MismatchError, match=r"is \[3\], but its placements give \[2\]"):
        pgs.world.plan_reshard({"w": askew}, {})


with rankmesh.init() as pgs:
    torch.manual_seed(0)
    memory_stays_under_the_cap(pgs)
    mesh = pgs.device_mesh("dp", "tp")
    every_placement_becomes_every_other(pgs, mesh)
    a_shard_order_is_followed(pgs, mesh)
    fsdp_over_tensor_parallelism_is_followed_through_offloading(pgs, mesh)
    fsdp_is_followed_from_a_part_of_the_model_and_on_ranks_with_empty_shards(pgs)
    the_older_fsdp_is_refused(pgs)
    what_holds_no_values_is_refused(pgs, mesh)
print("done")
