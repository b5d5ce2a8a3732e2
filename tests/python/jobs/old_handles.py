"""On 2 ranks: handles from before a change raise, and those from after it work."""

import copy
import os

import pytest
import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard

import rankmesh

SPEC = {"runtime": {"device": "cpu"}}
ONE = torch.ones(1)


def total(tensor: DTensor) -> float:
    return (tensor * 2).sum().full_tensor().item()


def sharded(mesh: dist.DeviceMesh) -> DTensor:
    return DTensor.from_local(ONE, mesh, [Shard(0)])


def torchs_own_mesh() -> dist.DeviceMesh:
    return init_device_mesh("cpu", (1, 2), mesh_dim_names=("outer", "inner"))["inner"]


class Handles:
    """Those of every collection here have the same shapes, so torch's caches would mix them up."""

    def __init__(self, pgs: rankmesh.ProcessGroupCollection) -> None:
        self.ours = pgs.device_mesh("dp")
        meshes = [self.ours, pgs.device_mesh("dp", "tp")["dp"], torchs_own_mesh()]
        self.tensors = [sharded(mesh) for mesh in meshes]
        self.tensors += copy.deepcopy(self.tensors)
        self.groups = [self.ours, pgs.dp.torch(), pgs.dp.torch().group_name]

    def expect_working(self) -> None:
        assert [total(tensor) for tensor in self.tensors] == [4] * len(self.tensors)
        assert [functional.all_reduce(ONE, "sum", group).item() for group in self.groups] == [2] * 3

    def expect_closed(self) -> None:
        for tensor in self.tensors:
            with pytest.raises(RuntimeError, match="closed"):
                total(tensor)
        for group in self.groups:
            with pytest.raises(RuntimeError):
                functional.all_reduce(ONE, "sum", group).item()
        with pytest.raises(RuntimeError, match="closed"):
            self.ours.get_group()


def replace(old: Handles, pgs: rankmesh.ProcessGroupCollection) -> Handles:
    new = Handles(pgs)
    old.expect_closed()
    new.expect_working()
    old.expect_closed()
    return new


pgs = rankmesh.init(SPEC)
handles = Handles(pgs)
handles.expect_working()
pgs.regroup()
assert total(handles.tensors[0]) == 4

old_group = pgs.dp
call_peer = old_group.remote(lambda: 1, name="one")
pgs = pgs.shrink("dp")
pgs.dp.serve("one", lambda: 2)
handles = replace(handles, pgs)
for use in (call_peer, old_group.barrier, lambda: old_group.serve("two", int)):
    with pytest.raises(rankmesh.Error):
        use()

pair = pgs.new_group("pair", [0, 1])
on_old_pair = sharded(pgs.device_mesh("pair"))
assert total(on_old_pair) == 4
pair.close()
pgs.new_group("pair", [0, 1])
assert total(sharded(pgs.device_mesh("pair"))) == 4
with pytest.raises(RuntimeError, match="closed"):
    total(on_old_pair)

never_entered = pgs.cross_node
pgs.close()
with rankmesh.init(SPEC) as pgs:
    replace(handles, pgs)
    pgs.cross_node.torch()
    with pytest.raises(RuntimeError, match="closed"):
        functional.all_reduce(ONE, "sum", never_entered.torch().group_name)

# The meshes of the first collection do not spoil those of torch's own default group either.
store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
dist.init_process_group("gloo", store=store, rank=int(os.environ["RANK"]), world_size=2)
assert total(sharded(torchs_own_mesh())) == 4
dist.destroy_process_group()
print("rank", os.environ["RANK"], "is done")
