"""On 8 ranks: what torch derives from a DeviceMesh has the right members, in the right order."""

import copy
import itertools

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

import rankmesh


def check(mesh, expected):
    assert mesh.mesh.tolist() == expected.tolist()
    gathered = torch.tensor(dist.get_rank())
    for group in reversed(mesh.get_all_groups()):
        dist.all_gather(parts := [gathered.clone() for _ in range(group.size())], gathered, group)
        gathered = torch.stack(parts)
    assert gathered.tolist() == expected.tolist()


def check_every_choice_of_axes(pgs):
    strides, place = {"cp": 1, "dp": 2, "pp": 4}, pgs.coordinates()._asdict()

    def grid(axes):
        first = pgs.rank() - sum(place[axis] * strides[axis] for axis in axes)
        return torch.arange(8).as_strided([2] * len(axes), [strides[axis] for axis in axes], first)

    for axes in (*itertools.permutations(strides, 2), *itertools.permutations(strides)):
        mesh = pgs.device_mesh(*axes)
        check(mesh[axes[-2:]], grid(axes[-2:]))
        check(copy.deepcopy(mesh)[axes[:2]]._flatten("pair"), grid(axes[:2]).flatten())
        check(flat := mesh._flatten(), grid(axes).flatten())
        check(flat._unflatten(0, (2, flat.size() // 2), ("a", "b")), grid(axes).reshape(2, -1))
        check(DeviceMesh._concatenate([mesh[axis] for axis in axes[::-1]]), grid(axes[::-1]))
        check(DeviceMesh._concatenate([pgs.device_mesh(axis) for axis in axes]), grid(axes))

    assert pgs.device_mesh("dp", "cp")._flatten().get_group() is pgs.dp_cp.torch()
    on_torchs = pgs.device_mesh("dp", "cp")._flatten(backend_override="gloo")
    check(on_torchs, grid(("dp", "cp")).flatten())
    with pytest.raises(rankmesh.ArgumentError, match="outermost first"):
        pgs.device_mesh("cp", "dp")._flatten(backend_override="gloo")
    with pytest.raises(rankmesh.ArgumentError, match="one grid"):
        pgs.device_mesh("dp", "dp_cp")


def check_fsdp_over_a_mesh_from_another_call(pgs):
    torch.manual_seed(0)
    whole, batch = torch.nn.Linear(4, 4), torch.randn(2, 3, 4)
    style = ColwiseParallel(output_layouts=Shard(-1))
    model = parallelize_module(copy.deepcopy(whole), pgs.device_mesh("cp"), style)
    fully_shard(model, mesh=pgs.device_mesh("dp"))(batch[pgs.dp.rank()]).square().sum().backward()
    (whole(batch).square().sum() / 2).backward()
    torch.testing.assert_close(model.weight.grad.full_tensor(), whole.weight.grad)


with rankmesh.init(cp=2, pp=2, device="cpu") as pgs:
    check_every_choice_of_axes(pgs)
    check_fsdp_over_a_mesh_from_another_call(pgs)
    check(
        dist.init_device_mesh("cpu", (2, 4), mesh_dim_names=("a", "b"))._flatten(), torch.arange(8)
    )

# Only the members of one mesh take part.
meshes = {"trainer": {"size": 4, "offset": 4, "tp": 2}, "rollout": {"size": 4}}
with rankmesh.init({"meshes": meshes}, device="cpu") as pgs:
    if pgs.rank() >= 4:
        check(pgs.mesh("trainer").device_mesh("dp", "tp")._flatten(), torch.arange(4, 8))
print("done")
