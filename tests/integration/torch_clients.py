"""On 4 ranks: torch's own tools, on our groups or on stock ones. Each rank saves its results."""

import contextlib
import json
import sys
import zlib
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.checkpoint as dcp
from torch.distributed.algorithms import Join
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn import Embedding, Linear, Sequential, Tanh
from torch.nn.parallel import DistributedDataParallel

import rankmesh

side, folder = sys.argv[1:]


def new_model(seed=0):
    torch.manual_seed(seed)
    return Sequential(Linear(8, 16), Tanh(), Linear(16, 8))


def sharded(model, mesh):
    parallelize_module(model, mesh["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    return fully_shard(model, mesh=mesh["dp"])


def weights_of(model):
    weights = [weight.detach() for weight in model.parameters()]
    return [(w.full_tensor() if isinstance(w, DTensor) else w).tolist() for w in weights]


def train(model, mesh, optimizer=None, steps=3, batch=lambda: torch.randn(4, 8)):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1)
    torch.manual_seed(mesh["dp"].get_local_rank())
    for _ in range(steps):
        optimizer.zero_grad()
        model(batch()).square().mean().backward()
        optimizer.step()
    return model


def tensor_parallelism_under_fsdp2(mesh):
    return weights_of(train(sharded(new_model(), mesh), mesh))


def checkpoints_load_in_another_layout(mesh):
    model, loaded = train(sharded(new_model(), mesh), mesh), []
    dcp.save(model.state_dict(), checkpoint_id=f"{folder}/{side}/blocking")
    dcp.async_save(model.state_dict(), checkpoint_id=f"{folder}/{side}/async").result()
    for kind in ("blocking", "async"):
        other = fully_shard(new_model(1), mesh=mesh["tp"])
        dcp.load(other.state_dict(), checkpoint_id=f"{folder}/{side}/{kind}")
        loaded.append(weights_of(other))
    assert loaded == [weights_of(model)] * 2
    return loaded


def pipelining(mesh):
    group, part = mesh.get_group("tp"), new_model()
    stage = PipelineStage(part, group.rank(), 2, torch.device("cpu"), group=group)
    schedule, batch = Schedule1F1B(stage, 4, torch.nn.functional.mse_loss), torch.randn(8, 8)
    schedule.step(batch) if group.rank() == 0 else schedule.step(target=batch)
    return part[0].weight.grad.tolist()


def zero_and_join_with_uneven_inputs(mesh):
    group = mesh.get_group("dp")
    model = DistributedDataParallel(new_model(), process_group=group)
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, group, lr=0.1)
    with Join([model, optimizer]):
        train(model, mesh, optimizer, steps=2 + 2 * group.rank())
    optimizer.consolidate_state_dict(to=0)
    return weights_of(model)


def sparse_embeddings(mesh):
    torch.manual_seed(0)
    table = Embedding(9, 4, sparse=True)
    model = DistributedDataParallel(table, process_group=mesh.get_group("dp"))
    return weights_of(train(model, mesh, batch=lambda: torch.randperm(9)[:4]))


def compiled_functional_collectives(mesh):
    @torch.compile(fullgraph=True, backend="aot_eager")
    def step(x, group):
        total = functional.all_reduce(x * 2, "sum", group)
        return functional.all_gather_tensor(total + x, 0, mesh["tp"]).sin()

    return step(torch.full((2,), float(dist.get_rank())), mesh.get_group("dp")).tolist()


def new_groups(_mesh):
    odd, total = dist.new_group([1, 3]), torch.tensor([dist.get_rank()])
    if dist.get_rank() % 2:
        dist.all_reduce(total, group=odd)
    dist.all_reduce(total, group=dist.new_subgroups(2)[0])
    return total.tolist()


def stores(mesh):
    results = []
    for store in dist.distributed_c10d._get_default_store(), mesh.get_group("dp").get_group_store():
        key = f"key{dist.get_rank()}"
        results += [store.compare_set(key, "", "a"), store.compare_set(key, "b", "c")]
        store.append(key, "d")
        results += [store.multi_get([key]), store.delete_key(key), store.check([key])]
        with pytest.raises(RuntimeError):
            store.wait([key], timedelta(milliseconds=50))
    return repr(results)


def profiles(mesh):
    group, x = mesh.get_group("dp"), torch.ones(2, 3)
    with torch.profiler.profile(record_shapes=True) as profile:
        dist.all_reduce(x, group=group, async_op=True).wait()
        dist.broadcast(x, group=group, group_src=0)
        dist.all_gather([x.clone(), x.clone()], x, group=group)
        dist.all_to_all_single(x.clone(), x, group=group)
    return [(e.name, e.input_shapes) for e in profile.events() if e.name.startswith("gloo:")]


def sums_round_alike(mesh):
    torch.manual_seed(dist.get_rank())
    three = ours.new_group("three", [0, 1, 3]).torch() if ours and dist.get_rank() != 2 else None
    three = three if ours else dist.new_group([0, 1, 3])
    digests = []
    for group in [dist.group.WORLD, three][: 1 if dist.get_rank() == 2 else 2]:
        for dtype in (torch.float32, torch.bfloat16):
            for length in (1, 7, 100, 5001, 40_001, 1_300_003):
                whole = torch.randn(length * group.size()).to(dtype)
                part, odd = torch.empty(length, dtype=dtype), whole[1:].clone()
                dist.reduce_scatter_tensor(part, whole, group=group)
                dist.all_reduce(odd, group=group)
                digests += [zlib.crc32(each.view(torch.uint8).numpy()) for each in (part, odd)]
    return digests


CLIENTS = [
    tensor_parallelism_under_fsdp2,
    checkpoints_load_in_another_layout,
    pipelining,
    zero_and_join_with_uneven_inputs,
    sparse_embeddings,
    compiled_functional_collectives,
    new_groups,
    stores,
    profiles,
    sums_round_alike,
]

with contextlib.ExitStack() as stack:
    ours = stack.enter_context(rankmesh.init()) if side == "ours" else None
    if ours is not None:
        mesh = ours.device_mesh("dp", "tp")
    else:
        mesh = dist.init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
        stack.callback(dist.destroy_process_group)
    results = {client.__name__: client(mesh) for client in CLIENTS}
    with open(f"{folder}/{side}{dist.get_rank()}.json", "w") as out:
        json.dump(results, out)
    dist.barrier()
