"""Gives a DeviceMesh that comes out of a pickle, as in a saved DTensor, this job's groups.

A pickle holds only the names of the mesh's groups. On stock torch those are numbers that count the
program's groups, so a checkpoint from a run without rankmesh has names that none of ours has.
"""

from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from .. import _private
from .._mesh_lifetime import is_closed_name, set_serial
from .._torch_tables import TorchTables

_Mesh: Any = DeviceMesh


def patch_unpickling() -> None:
    """Wraps `DeviceMesh.__setstate__`, which torch 2.10 leaves to Python's default."""
    original = getattr(_Mesh, "__setstate__", None)

    def set_state(mesh: DeviceMesh, state: dict[str, Any]) -> None:
        vars(mesh).update(state)
        owner = TorchTables.default_owner()
        if owner and owner.on_program_mesh:
            _rename_groups(mesh)
        if original:
            original(mesh, dict(vars(mesh)))

    _Mesh.__setstate__ = set_state


def _rename_groups(mesh: DeviceMesh) -> None:
    saved = getattr(mesh, _private.DIM_GROUP_NAMES.name, [])
    names = [_current_name(mesh, dim, name) for dim, name in enumerate(saved)]
    if names != list(saved):
        setattr(mesh, _private.DIM_GROUP_NAMES.name, names)
        set_serial(mesh, TorchTables.default_serial())


def _current_name(mesh: DeviceMesh, dim: int, saved: str) -> str:
    """Returns the name of the dimension's group, or `saved` if the program has made no such group.

    All members choose the same one, since they have made their common groups in the same order.
    """
    if is_closed_name(saved) or TorchTables.find(saved):
        return saved
    description = f"mesh_{mesh.mesh_dim_names[dim] if mesh.mesh_dim_names else f'dim_{dim}'}"
    groups: list[dist.ProcessGroup] = list(_private.WORLD.get().pg_names)
    if any((group.group_name, group.group_desc) == (saved, description) for group in groups):
        return saved  # It is one of the groups that we leave to torch.
    members = _members(mesh, dim)
    fitting = [group for group in groups if dist.get_process_group_ranks(group) == members]
    fitting.sort(key=lambda group: (group.group_desc != description, group.group_name != saved))
    return fitting[0].group_name if fitting else saved


def _members(mesh: DeviceMesh, dim: int) -> list[int]:
    """Returns this rank's group along the dimension. The mesh's tensors may not be loaded yet."""
    ranks = torch.tensor(_private.FLAT_RANK_MAP.of(mesh), dtype=torch.int, device="cpu")
    grids = _private.REMAP_TO_TENSOR.of(_private.MESH_LAYOUT.of(mesh))(ranks)
    lines = grids.movedim(dim + 1, -1).flatten(0, -2).tolist()
    return next((line for line in lines if dist.get_rank() in line), [])
