"""Builds torch's DeviceMesh on our groups, and gives our groups to the meshes derived from it."""

import functools
import hashlib
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh

from . import _native, _private
from ._mesh_lifetime import new_tracked_mesh, set_serial
from ._patching import wrapped
from ._torch_tables import TorchTables
from .errors import ArgumentError

_Mesh: Any = DeviceMesh
_IS_PROGRAMS = "rankmesh_made_by_program"


def make_device_mesh(
    tables: TorchTables, names: Sequence[str], groups: Sequence[_native.Group]
) -> DeviceMesh:
    """Returns the mesh whose dimensions are `groups`, outermost first.

    Like a slice of one of torch's meshes, it also knows the grids of the ranks outside it.
    """
    if not names:
        raise ArgumentError('name the dimensions, as in device_mesh("dp", "tp")')
    rank = tables.collection.rank()
    grids = _grids(tables.collection.plan(), groups)
    own = next((grid for grid in grids if rank in grid), None)
    if own is None:
        raise ArgumentError(
            f"{', '.join(group.name() for group in groups)} are not the dimensions of one grid: "
            "the groups overlap, or their members do not line up in rows and columns"
        )
    mesh = _Mesh.from_group(
        [tables.register(group) for group in groups],
        groups[0].device().type,
        torch.tensor(own, device="cpu").view([group.size() for group in groups]),
        mesh_dim_names=tuple(names),
    )
    everyone = [member for grid in grids for member in grid]
    options = {
        _private.MESH_LAYOUT.name: _private.MESH_LAYOUT.of(mesh),
        _private.RANK_MAP.name: torch.tensor(everyone, dtype=torch.int, device="cpu"),
        _private.INIT_BACKEND.name: False,
    }
    whole: DeviceMesh = _Mesh(mesh.device_type, mesh_dim_names=mesh.mesh_dim_names, **options)
    for table in {_private.DIM_GROUP_NAMES.name, _private.PG_REGISTRY.name} & vars(mesh).keys():
        setattr(whole, table, getattr(mesh, table))
    set_serial(whole, max(map(tables.serial_of, groups)))
    return whole


def _grids(plan: _native.Plan, groups: Sequence[_native.Group]) -> list[list[int]]:
    """Returns every grid of ranks whose dimensions are groups with the same names as these.

    Each grid is a flat list in row-major order.
    """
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


@functools.cache
def patch_on_first_use() -> None:
    """Arranges for DeviceMesh to be patched when the program next constructs one.

    Call it before torch can see any of our groups, since a program may then build a mesh on them
    without calling us. Until it does, DeviceMesh gains only a `__new__`. Meshes on torch's own
    groups work the same with the patches as without.
    """
    _Mesh.__new__ = staticmethod(_new_first_mesh)


def _new_first_mesh(cls: type, *_arguments: Any, **_options: Any) -> Any:
    with TorchTables.lock:
        if _Mesh.__new__ is _new_first_mesh:  # Another thread may have come first.
            # torch's method is static. Ours is not, because it needs the mesh.
            _private.INIT_PROCESS_GROUPS.wrap(_init_process_groups)
            _private.CONCATENATE.wrap(_concatenate, static=True)
            _Mesh.__init__ = wrapped(_Mesh.__init__, _init)
            _Mesh.__new__ = staticmethod(new_tracked_mesh)
    return new_tracked_mesh(cls)


def _init(original: Callable[..., None], mesh: Any, *arguments: Any, **options: Any) -> None:
    """Gives a new mesh the serial of its root mesh or, if it is a root, of the default group."""
    original(mesh, *arguments, **options)
    if _private.THREAD_ID.of(mesh) is None:
        root = _private.GET_ROOT_MESH.of(mesh)()
        serial = TorchTables.default_serial() if root is mesh else _private.THREAD_ID.of(root)
        set_serial(mesh, serial)


def _init_process_groups(
    original: Callable[..., Any],
    mesh: Any,
    layout: Any,
    rank_map: torch.Tensor,
    names: Sequence[str],
    overrides: Sequence[Any],
    *since_2_15: Any,
) -> Any:
    """Makes the groups for the dimensions of a mesh that is flattened or unflattened from ours.

    torch would use `new_group`, which needs every rank of the job and sorts the members.
    """
    root = _private.GET_ROOT_MESH.of(mesh)()
    root_groups = getattr(root, _private.DIM_GROUP_NAMES.name, None)
    found = TorchTables.find(root_groups[0]) if root_groups else None
    owner = TorchTables.default_owner()
    # Under the drop-in, new_group gives the program's own meshes our groups.
    if owner and owner.on_program_mesh and (not root_groups or _IS_PROGRAMS in vars(root)):
        vars(root)[_IS_PROGRAMS], found = True, None
        grids = _private.REMAP_TO_TENSOR.of(layout)(rank_map)
        sizes = zip(grids.shape[1:], overrides, strict=True)
        if not any(size > 1 and backend == "fake" for size, (backend, _) in sizes):
            named = names or [f"dim_{dim}" for dim in range(len(overrides))]
            owner.on_program_mesh(grids[0], named, is_root=not root_groups)
    if found is None:
        return original(layout, rank_map, names, overrides, *since_2_15)
    tables, _ = found
    grids = _private.REMAP_TO_TENSOR.of(layout)(rank_map)
    grid, *place = (grids == tables.collection.rank()).nonzero()[0].tolist()
    torch_names = []
    for dim, (name, override) in enumerate(zip(names, overrides, strict=True)):
        line = grids[(grid, *place[:dim], slice(None), *place[dim + 1 :])].tolist()
        if override == (None, None):
            group = _group_for(tables.collection, name, line)
            torch_names.append(tables.register(group).group_name)
        elif line == sorted(line):
            make_group = _private.INIT_ONE_PROCESS_GROUP
            torch_names.append(make_group(layout[dim], rank_map, name, override, *since_2_15))
        else:
            raise ArgumentError(
                f"because of backend_override, torch would make the group {name!r} itself and "
                f"reorder its members {line}; name the mesh's dimensions outermost first"
            )
    return torch_names


def _group_for(collection: _native.Collection, name: str, members: list[int]) -> _native.Group:
    """Returns the group called `name`, such as dp_cp, if it has these members, or makes one."""
    digest = hashlib.sha256(repr((name, members)).encode()).hexdigest()[:8]
    own_name = f"mesh_{re.sub('[^A-Za-z0-9_]', '_', name)[:40]}_{digest}"
    names = (name, name.removesuffix("_mesh"), own_name)  # torchtitan calls `loss` "loss_mesh".
    for known in collection.names():
        if known in names and (group := collection.get(known)).ranks() == members:
            return group
    return collection.new_group(own_name, members, None, None, None)


def _concatenate(original: Callable[..., Any], device_mesh_list: list[Any]) -> Any:
    """Also joins meshes from separate `device_mesh` calls. torch joins only slices of one mesh."""
    meshes = device_mesh_list
    if len(set(map(_private.FLAT_RANK_MAP.of, meshes))) > 1:
        names = [name for mesh in meshes for name in mesh.mesh_dim_names or ()]
        found = [TorchTables.find(n) for mesh in meshes for n in _private.DIM_GROUP_NAMES.of(mesh)]
        ours = [each for each in found if each is not None]
        if len(ours) == len(found) == len(names) and len({tables for tables, _ in ours}) == 1:
            return make_device_mesh(ours[0][0], names, [group for _, group in ours])
    return original(meshes)
