"""torch's DeviceMesh on our groups, and the meshes that torch derives from such a one."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh

from . import _native
from ._mesh_lifetime import set_serial, track_meshes
from ._torch_tables import TorchTables
from .errors import ArgumentError

_Mesh: Any = DeviceMesh
_torch_init_process_groups = _Mesh._init_process_groups
_torch_concatenate = _Mesh._concatenate


def make_device_mesh(
    tables: TorchTables, names: Sequence[str], groups: Sequence[_native.Group]
) -> DeviceMesh:
    """Like a slice of torch's own, it also knows the grids of the ranks outside it."""
    if not names:
        raise ArgumentError('name the dimensions, as in device_mesh("dp", "tp")')
    rank = tables.collection.rank()
    grids = _grids(tables.collection.plan(), groups)
    own = next((grid for grid in grids if rank in grid), None)
    if own is None:
        raise ArgumentError(
            f"{', '.join(group.name() for group in groups)} are not the dimensions of one grid: "
            "they overlap, or do not line up"
        )
    mesh = _Mesh.from_group(
        [tables.register(group) for group in groups],
        groups[0].device().type,
        torch.tensor(own, device="cpu").view([group.size() for group in groups]),
        mesh_dim_names=tuple(names),
    )
    everyone = [member for grid in grids for member in grid]
    whole: DeviceMesh = _Mesh(
        mesh.device_type,
        _layout=mesh._layout,
        _rank_map=torch.tensor(everyone, dtype=torch.int, device="cpu"),
        mesh_dim_names=mesh.mesh_dim_names,
        _init_backend=False,
    )
    for table in {"_dim_group_names", "_pg_registry"} & vars(mesh).keys():
        setattr(whole, table, getattr(mesh, table))
    set_serial(whole, max(map(tables.serial_of, groups)))
    return whole


def _grids(plan: _native.Plan, groups: Sequence[_native.Group]) -> list[list[int]]:
    """Each set of ranks, in row-major order, in which groups of these kinds are the dimensions."""
    lines = [_members_by_rank(plan, group) for group in groups]
    shape = [group.size() for group in groups]
    grids = []
    for first in sorted(lines[0]):
        if any(along.get(first, [None])[0] != first for along in lines):
            continue
        ranks = [first]
        for along in lines:
            ranks = [member for rank in ranks for member in along.get(rank, ())]
        if not len(ranks) == len(set(ranks)) == torch.Size(shape).numel():
            continue
        grid = torch.tensor(ranks, device="cpu").view(shape)
        if all(
            along.get(line[0]) == line
            for dim, along in enumerate(lines)
            for line in grid.movedim(dim, -1).reshape(-1, shape[dim]).tolist()
        ):
            grids.append(ranks)
    return grids


def _members_by_rank(plan: _native.Plan, group: _native.Group) -> dict[int, list[int]]:
    name = group.name().removesuffix(".cpu")
    kind = plan.groups(name) if name in plan.group_names() else [group.ranks()]
    return {rank: members for members in kind for rank in members}


def teach_device_mesh() -> None:
    """A mesh on torch's own groups goes on working as it did."""
    track_meshes(TorchTables.default_serial)
    _Mesh._init_process_groups = _init_process_groups
    _Mesh._concatenate = staticmethod(_concatenate)


def _init_process_groups(
    mesh: Any,
    layout: Any,
    rank_map: torch.Tensor,
    names: Sequence[str],
    overrides: Sequence[Any],
    *since_2_15: Any,
) -> Any:
    """The groups of flattened and unflattened dimensions.

    torch's `new_group` would need every rank of the job, and would sort the members.
    """
    root_groups = getattr(mesh._get_root_mesh(), "_dim_group_names", None)
    found = TorchTables.find(root_groups[0]) if root_groups else None
    if found is None:
        return _torch_init_process_groups(layout, rank_map, names, overrides, *since_2_15)
    tables, _ = found
    grids = layout.remap_to_tensor(rank_map)
    grid, *place = (grids == tables.collection.rank()).nonzero()[0].tolist()
    torch_names = []
    for dim, (name, override) in enumerate(zip(names, overrides, strict=True)):
        line = grids[(grid, *place[:dim], slice(None), *place[dim + 1 :])].tolist()
        if override == (None, None):
            torch_names.append(
                tables.register(_group_for(tables.collection, name, line)).group_name
            )
        elif line == sorted(line):
            torch_names.append(
                _Mesh._init_one_process_group(layout[dim], rank_map, name, override, *since_2_15)
            )
        else:
            raise ArgumentError(
                f"with a backend_override torch makes the group {name!r}, and would sort its "
                f"members {line}; name the mesh's dimensions outermost first"
            )
    return torch_names


def _group_for(collection: _native.Collection, name: str, members: list[int]) -> _native.Group:
    """The group of that name, such as dp_cp, if it has these members. Otherwise a new one."""
    digest = hashlib.sha256(repr((name, members)).encode()).hexdigest()[:8]
    own_name = f"mesh_{re.sub('[^A-Za-z0-9_]', '_', name)[:40]}_{digest}"
    names = (name, name.removesuffix("_mesh"), own_name)  # torchtitan's `loss` is "loss_mesh"
    for known in collection.names():
        if known in names and (group := collection.get(known)).ranks() == members:
            return group
    return collection.new_group(own_name, members, None, None, None)


def _concatenate(device_mesh_list: list[Any]) -> Any:
    """torch joins only the slices of one mesh, and ours may come from several calls."""
    meshes = device_mesh_list
    if len({mesh._flatten_rank_map for mesh in meshes}) > 1:
        names = [name for mesh in meshes for name in mesh.mesh_dim_names or ()]
        found = [TorchTables.find(name) for mesh in meshes for name in mesh._dim_group_names]
        ours = [each for each in found if each is not None]
        if len(ours) == len(found) == len(names) and len({tables for tables, _ in ours}) == 1:
            return make_device_mesh(ours[0][0], names, [group for _, group in ours])
    return _torch_concatenate(meshes)
