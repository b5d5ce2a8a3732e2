"""Lets in-process ranks use DTensor at the same time.

DTensor's caches need no patch, because their keys include the mesh, and no two ranks' meshes are
equal: each has its job's serial. See _mesh_lifetime.py.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any

import torch

from . import _private
from ._patching import when_imported
from ._rank_state import current_state
from ._temporary_patches import SharedPatches

_PLAIN = (type(None), bool, int, float, str, torch.dtype, torch.device, torch.memory_format)

_finding_shape = threading.RLock()
_shapes: dict[Hashable, Any] = {}


def _find_shape_once(original: Callable[..., Any], propagator: object, call: Any) -> Any:
    """Finds the global shape of an operator's result, which is the same for every rank.

    DTensor does that in a FakeTensorMode, which is slow, and is not safe in two threads at once.
    """
    state = current_state()
    if state is None or state.generator is None:
        return original(propagator, call)
    with _finding_shape:
        try:
            given = _key_of([call.args_schema, list(call.kwargs_schema.items())])
            is_known = (key := (call.op, given, torch.get_default_dtype())) in _shapes
        except TypeError:  # An argument is of another kind, or a size is symbolic.
            return original(propagator, call)
        if not is_known:
            _shapes[key] = original(propagator, call)
        return _shapes[key]


def _key_of(argument: Any) -> Hashable:
    if isinstance(argument, list | tuple):
        return tuple(map(_key_of, argument))
    if isinstance(argument, _PLAIN):
        return type(argument), argument  # 1 equals 1.0, but may give another dtype.
    if isinstance(argument, _private.SPEC_CLASS.get()):
        return argument.tensor_meta, argument.mesh.device_type
    raise TypeError(type(argument))


def forget_shapes() -> None:
    _shapes.clear()


def _share_loss_parallel(_module: object) -> None:
    """Keeps the first rank that leaves `loss_parallel()` from ending it for the others."""
    enable, disable = _private.ENABLE_LOSS_OPS.get(), _private.DISABLE_LOSS_OPS.get()

    def apply(patches: contextlib.ExitStack) -> None:
        enable()
        patches.callback(disable)

    shared = SharedPatches(apply)
    _private.ENABLE_LOSS_OPS.wrap(lambda _original: shared.acquire())
    _private.DISABLE_LOSS_OPS.wrap(lambda _original: shared.release())


@functools.cache
def guard_dtensor() -> None:
    """These patches stay, but they change nothing for a program without in-process ranks."""
    propagate = _private.PROPAGATE_TENSOR_META
    when_imported(propagate.module, lambda _module: propagate.wrap(_find_shape_once))
    when_imported(_private.ENABLE_LOSS_OPS.module, _share_loss_parallel)
