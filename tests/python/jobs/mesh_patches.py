"""On 2 ranks: DeviceMesh is patched once the program makes a mesh, in whichever way."""

import sys

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

STOCK = dict(vars(DeviceMesh))

import rankmesh  # noqa: E402


def patched():
    return {name for name, value in vars(DeviceMesh).items() if value is not STOCK.get(name)}


MESHES = {
    "ours": lambda pgs: pgs.device_mesh("dp"),
    "from_group": lambda pgs: DeviceMesh.from_group(pgs.dp.torch(), "cpu", mesh_dim_names=("dp",)),
    "torchs": lambda _: dist.init_device_mesh("cpu", (2,), mesh_dim_names=("dp",)),
}

with rankmesh.init(device="cpu") as pgs:
    pgs.dp.all_reduce(torch.ones(1))
    assert patched() == set()

    # Now torch knows a group of ours, so we must notice if the program builds a mesh on it.
    dist.all_reduce(torch.ones(1), group=pgs.dp.torch())
    assert patched() == {"__new__"}

    first = MESHES[sys.argv[1]](pgs)
    assert patched() == {"__new__", "__init__", "_init_process_groups", "_concatenate"}
    assert first._unflatten(0, (1, 2), ("a", "b")).get_group("b").group_name.startswith("rankmesh")
    methods = dict(vars(DeviceMesh))

# The first mesh is tied to its groups like any other, and nothing is patched twice.
with rankmesh.init(device="cpu") as pgs:
    pgs.dp.torch()
    assert MESHES[sys.argv[1]](pgs) != first
    with pytest.raises(RuntimeError, match="closed"):
        first.get_group()
    assert vars(DeviceMesh) == methods
print("done")
