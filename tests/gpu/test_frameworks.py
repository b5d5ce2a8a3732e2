"""torch's own wrappers, unchanged, on our groups and on its own."""

import importlib
import json

import pytest
import torch
import torch.distributed as dist
from support import beside_stock_torch, cost, on_mesh, on_stock_torch
from torch.distributed.algorithms.ddp_comm_hooks import (
    default_hooks,
    powerSGD_hook,
    quantization_hooks,
)
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn import Linear, Sequential, Tanh
from torch.nn.parallel import DistributedDataParallel
from torch.profiler import ProfilerActivity

# Imported before the fork, or every rank would do it for its optimizer.
importlib.import_module("torch._dynamo")


def new_model():
    torch.manual_seed(0)
    return Sequential(Linear(8, 16), Tanh(), Linear(16, 8)).cuda()


def train(model, mesh):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach=False)
    torch.manual_seed(mesh["dp"].get_local_rank())
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.randn(4, 8).cuda()).float().square().mean().backward()
        optimizer.step()
    weights = [weight.detach() for weight in model.parameters()]
    return [(w.full_tensor() if isinstance(w, DTensor) else w).tolist() for w in weights]


def ddp(mesh):
    return train(DistributedDataParallel(new_model(), process_group=mesh.get_group("dp")), mesh)


def fsdp2(mesh):
    model, policy = new_model(), MixedPrecisionPolicy(torch.bfloat16, torch.float32)
    for part in (model[0], model[2], model):
        fully_shard(part, mesh=mesh["dp"], mp_policy=policy).set_gradient_divide_factor(3)
    return train(model, mesh)


def fsdp2_over_tensor_parallelism(mesh):
    model = parallelize_module(
        new_model(), mesh["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()}
    )
    return train(fully_shard(model, mesh=mesh["dp"]), mesh)


def dtensor(mesh):
    matrix = torch.arange(16.0, device="cuda").view(4, 4)
    tiles = distribute_tensor(matrix, mesh, [Shard(0), Shard(1)])
    product = (tiles @ tiles.t()).redistribute(placements=[Shard(1), Shard(0)]).full_tensor()
    torch.testing.assert_close(product, matrix @ matrix.t())
    return product.tolist()


def pipeline(mesh):
    group = mesh.get_group("tp")
    part = new_model()
    stage = PipelineStage(part, group.rank(), 2, part[0].weight.device, group=group)
    schedule, batch = Schedule1F1B(stage, 4, torch.nn.functional.mse_loss), torch.randn(8, 8).cuda()
    schedule.step(batch) if group.rank() == 0 else schedule.step(target=batch)
    return part[0].weight.grad.tolist()


@pytest.mark.parametrize("client", [ddp, fsdp2, fsdp2_over_tensor_parallelism, dtensor, pipeline])
def test_gives_stock_torchs_results_at_no_more_cost(client):
    def run(mesh):
        # A new link greets its peer, in two empty calls.
        client(mesh)
        with cost() as used:
            result = client(mesh)
        return result, used

    def on_stock(_rank):
        return run(dist.init_device_mesh("cuda", (2, 2), mesh_dim_names=("dp", "tp")))

    ours = on_mesh(4, lambda pgs: run(pgs.device_mesh("dp", "tp")), tp=2)
    for (result, used), (expected, allowed) in zip(ours, on_stock_torch(4, on_stock), strict=True):
        assert result == expected
        # When memory is freed depends on how far the GPU has got.
        del allowed["memory"]
        assert all(used[name] <= allowed[name] for name in allowed), (used, allowed)


def test_ddps_hooks_give_stock_torchs_gradients():
    def gradients(group, hook):
        model = DistributedDataParallel(new_model(), process_group=group)
        compressing = powerSGD_hook.PowerSGDState(group, start_powerSGD_iter=2)
        model.register_comm_hook(
            compressing if hook is powerSGD_hook.powerSGD_hook else group, hook
        )
        torch.manual_seed(group.rank())
        for _ in range(3):
            model(torch.randn(4, 8).cuda()).square().mean().backward()
        return [weight.grad.tolist() for weight in model.parameters()]

    hooks = [
        default_hooks.fp16_compress_hook,
        default_hooks.bf16_compress_hook,
        powerSGD_hook.powerSGD_hook,
        quantization_hooks.quantization_pertensor_hook,
        quantization_hooks.quantization_perchannel_hook,
    ]
    ours, stock = beside_stock_torch(2, lambda group: [gradients(group, hook) for hook in hooks])
    assert ours == stock


def test_profiles_hold_what_trace_analysers_read(tmp_path):
    def traced(group):
        x, path = torch.ones(2, 4, device="cuda"), tmp_path / f"{dist.get_rank()}.json"
        dist.all_reduce(x, group=group)
        with torch.profiler.profile(activities=[ProfilerActivity.CPU], record_shapes=True) as run:
            dist.all_reduce(x, group=group)
            dist.broadcast(x, 0, group=group)
            dist.all_gather_into_tensor(x.repeat(2, 1), x, group=group)
            dist.reduce_scatter_tensor(x[:1].clone(), x, group=group)
            dist.all_to_all_single(x.clone(), x, group=group)
        run.export_chrome_trace(str(path))
        events = json.loads(path.read_text())["traceEvents"]
        calls = [e["args"] for e in events if e["name"] == "record_param_comms"]
        calls = [call for call in calls if call["Collective name"] != "wait"]
        keys = ("Group size", "dtype", "In msg nelems", "Out msg nelems")
        ranges = [e["name"] for e in events if e["name"].startswith("nccl:")]
        return ranges, [[call[key] for key in keys] for call in calls], calls

    (ours, _), (stock, _) = beside_stock_torch(2, traced)
    assert ours[:2] == stock[:2]
    assert [dtype for _, dtype, *_ in ours[1]] == ["Float"] * 5
    assert [call["Collective name"] for call in ours[2]] == [
        "allreduce",
        "broadcast",
        "_allgather_base",
        "_reduce_scatter_base",
        "all_to_allv",
    ]
