"""Ties each DeviceMesh, and so each DTensor, to the groups that it was made on.

A mesh holds only the names of its groups, and torch takes two meshes of the same shape for equal.
Its caches would then hand an old mesh to a new DTensor, or a new mesh to an old one.
"""

import functools
import weakref
from collections.abc import Callable, Collection
from typing import Any

from torch.distributed.device_mesh import DeviceMesh

_Mesh: Any = DeviceMesh
# By id, since meshes that are equal must each be found.
_meshes: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


@functools.cache
def track_meshes(default_serial: Callable[[], int]) -> None:
    """From now on, a mesh has the serial of its root mesh, or else that of the default group."""
    torch_init = _Mesh.__init__

    def new(cls: type, *_arguments: Any, **_options: Any) -> Any:
        mesh: Any = object.__new__(cls)  # Copies come this way too.
        _meshes[id(mesh)] = mesh
        return mesh

    @functools.wraps(torch_init)
    def init(mesh: Any, *arguments: Any, **options: Any) -> None:
        torch_init(mesh, *arguments, **options)
        if mesh._thread_id is None:
            root = mesh._get_root_mesh()
            set_serial(mesh, default_serial() if root is mesh else root._thread_id)

    _Mesh.__new__ = staticmethod(new)
    _Mesh.__init__ = init


def set_serial(mesh: Any, serial: int | None) -> None:
    """Meshes with different serials are unequal, and torch.compile tells them apart.

    `_thread_id` is the one field of a mesh's identity that does not describe its shape. torch sets
    it only where ranks are threads.
    """
    mesh._thread_id = serial or None
    mesh._hash = None


def retire_names(names: Collection[str]) -> None:
    """Keeps the meshes on these groups from ever finding later groups of the same names."""
    for reference in _meshes.valuerefs():
        mesh: Any = reference()
        if own := getattr(mesh, "_dim_group_names", None):
            mesh._dim_group_names = [closed_name(name) if name in names else name for name in own]


def closed_name(name: str) -> str:
    """No group is registered under it. torch's error quotes it, and so gives the cause."""
    return f"{name} (this group or its rankmesh collection is closed)"
