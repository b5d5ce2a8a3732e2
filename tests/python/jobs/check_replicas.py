"""check_replicas on DDP, DTensors, FSDP2 and HSDP, on dp 2 x tp 2."""

import pytest
import torch
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

import rankmesh


def new_model(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(5, 6), nn.Linear(6, 7), nn.BatchNorm1d(7))


def tensor_parallel(mesh):
    styles = {"0": ColwiseParallel(), "1": RowwiseParallel()}
    return parallelize_module(new_model(), mesh["tp"], styles)


def train(pgs, model):
    torch.manual_seed(pgs.dp.rank())
    model(torch.randn(4, 5)).square().sum().backward()
    torch.optim.SGD(model.parameters(), lr=0.1, foreach=False).step()


def expect(pgs, model, findings):
    """The model is in order. With one bit flipped on rank 3, each weight gives its finding."""
    pgs.check_replicas(model)
    for name, finding in findings.items():
        weight = getattr(model, "module", model).get_parameter(name).detach()
        bits = getattr(weight, "_local_tensor", weight).view(torch.int32).view(-1)
        bits[-1] ^= int(pgs.rank() == 3)
        with pytest.raises(rankmesh.MismatchError) as caught:
            pgs.check_replicas(model)
        assert str(caught.value).splitlines()[1:] == [f'  "{name}" along {finding}'], caught.value
        bits[-1] ^= int(pgs.rank() == 3)


OVER_DP = "dp: no value has a majority on ranks [1, 3]"
OVER_TP = "tp: no value has a majority on ranks [2, 3]"
OVER_BOTH = "dp and tp: it is unlike the others on rank 3 (tp 1, dp 1)"

with rankmesh.init() as pgs:
    mesh = pgs.device_mesh("dp", "tp")

    ddp = DistributedDataParallel(new_model(pgs.rank()))
    train(pgs, ddp)
    expect(pgs, ddp, {"0.weight": OVER_BOTH})
    copy = new_model()
    pgs.world.plan_reshard(ddp, copy, strict=True).run()
    first = pgs.world.broadcast_object(ddp.module[2].running_mean, 0)
    assert torch.equal(copy[2].running_mean, first)

    split_by_hand = DistributedDataParallel(new_model(pgs.rank()), process_group=pgs.dp.torch())
    train(pgs, split_by_hand)
    expect(pgs, split_by_hand, {"0.weight": OVER_DP})

    findings = {"0.weight": OVER_DP, "1.weight": OVER_DP, "1.bias": OVER_BOTH, "2.bias": OVER_BOTH}
    expect(pgs, tensor_parallel(mesh), findings)

    fsdp = fully_shard(new_model(), mesh=pgs.device_mesh("world"))
    train(pgs, fsdp)
    expect(pgs, fsdp, {})

    hsdp = fully_shard(new_model(), mesh=mesh)
    train(pgs, hsdp)
    with torch.no_grad():
        hsdp(torch.ones(2, 5))  # This leaves its parameters gathered.
    expect(pgs, hsdp, {"0.weight": OVER_DP, "2.bias": OVER_DP})

    both = fully_shard(tensor_parallel(mesh), mesh=mesh["dp"])
    train(pgs, both)
    expect(pgs, both, {"1.bias": OVER_TP, "2.weight": OVER_TP})
print("done")
