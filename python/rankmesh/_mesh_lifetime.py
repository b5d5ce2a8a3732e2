"""Ties each DeviceMesh, and so each DTensor, to the groups that it was made on.

A mesh holds only the names of its groups, and torch treats two meshes of the same shape as equal.
Without this module, torch's caches could give an old mesh to a new DTensor, or the reverse.
"""

import weakref
from collections.abc import Collection
from typing import Any

from . import _private

_CLOSED = " (this group or its rankmesh collection is closed)"
# The keys are ids, because meshes that compare equal must each be found.
_meshes: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


def new_tracked_mesh(cls: type, *_arguments: Any, **_options: Any) -> Any:
    """Serves as `DeviceMesh.__new__`, which unlike `__init__` also runs for copies."""
    mesh: Any = object.__new__(cls)
    _meshes[id(mesh)] = mesh
    return mesh


def set_serial(mesh: Any, serial: int | None) -> None:
    """Makes the mesh unequal to those with another serial, also in the eyes of torch.compile.

    The serial is stored as the mesh's thread id, which is the only part of a mesh's identity that
    does not describe its shape. torch itself sets that field only when ranks are threads.
    """
    setattr(mesh, _private.THREAD_ID.name, serial or None)
    setattr(mesh, _private.MESH_HASH.name, None)


def retire_names(names: Collection[str]) -> None:
    """Keeps the meshes on these groups from ever finding later groups of the same names."""
    for reference in _meshes.valuerefs():
        if own := getattr(mesh := reference(), _private.DIM_GROUP_NAMES.name, None):
            renamed = [closed_name(name) if name in names else name for name in own]
            setattr(mesh, _private.DIM_GROUP_NAMES.name, renamed)


def closed_name(name: str) -> str:
    """Returns a name that no group has. torch's error quotes it, which tells the user the cause."""
    return name + _CLOSED


def is_closed_name(name: str) -> bool:
    return name.endswith(_CLOSED)
