"""The patches that let torch run several ranks at once, as threads of one process.

_rank_state.py separates their tables of groups. This module separates their random generators,
passes a rank's state on to the threads that work for it, and guards what torch shares between them.
"""

import contextlib
import functools
import importlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from . import _native, _private
from ._device_mesh import patch_on_first_use
from ._dtensor_threads import forget_shapes, guard_dtensor
from ._patching import wrapped
from ._rank_state import RankState, current_state, entered, table_patches
from ._temporary_patches import SharedPatches, swapped

_process_generator = torch.default_generator


class _Thread(threading.local):
    is_rank = False  # It stays false on the threads that a rank starts.


_thread = _Thread()


@contextlib.contextmanager
def running_rank(state: RankState) -> Iterator[None]:
    """Marks the block as the whole life of the rank on its own thread."""
    _thread.is_rank = True
    with entered(state):
        yield


def first_seed() -> int:
    """Returns a seed that depends only on the caller's generator, which it does not advance."""
    return int(torch.randint(2**31, (), generator=_generator().clone_state(), device="cpu"))


def _generator() -> torch.Generator:
    state = current_state()
    return (state and state.generator) or _process_generator


class _CurrentGenerator:
    """Takes the default generator's place in torch.random, which seeds, saves and restores it."""

    def __getattr__(self, name: str) -> Any:
        return getattr(_generator(), name)


def _attribute_of_torch(original: Callable[[str], Any], name: str) -> Any:
    return _generator() if name == "default_generator" else original(name)


def _separate_generators(patches: contextlib.ExitStack) -> None:
    patches.callback(_native.ThreadGenerators().close)
    patches.enter_context(swapped(torch.random, "default_generator", _CurrentGenerator()))
    # Operators take only a real generator, so this name gives the thread's own on each look-up.
    look_up = wrapped(vars(torch)["__getattr__"], _attribute_of_torch)
    patches.enter_context(swapped(torch, "__getattr__", look_up))
    patches.callback(setattr, torch, "default_generator", vars(torch).pop("default_generator"))


def _as_this_rank(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a function that any thread can call on behalf of the caller's rank."""
    state = current_state()
    if state is None or state.generator is None:
        return function
    state.world()  # Otherwise two threads could race to make the default group.

    def run(original: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        with entered(state):
            return original(*arguments, **options)

    return functools.wraps(function)(functools.partial(run, function))


def _start_thread(original: Callable[..., None], thread: threading.Thread) -> None:
    run = thread.run
    if (as_rank := _as_this_rank(run)) is not run:
        vars(thread)["run"] = as_rank
    original(thread)


def _serve(
    original: Callable[..., None], group: _native.Group, name: str, function: Any, *options: Any
) -> None:
    original(group, name, _as_this_rank(function), *options)


_importing = threading.RLock()


def _import_alone(original: Callable[..., Any], *arguments: Any) -> Any:
    """Lets one rank at a time load modules.

    torch imports much of itself on first use, and its modules import one another in circles. Python
    fails the import if two threads enter such a circle at different points.
    """
    with _importing if _thread.is_rank else contextlib.nullcontext():
        return original(*arguments)


def _keep_mode_flags(patches: contextlib.ExitStack) -> None:
    """Restores the flags that say whether the process is in a dispatch mode.

    Each mode saves and restores them itself, so modes that overlap in two threads leave them set,
    and torch.compile would then compile nothing.
    """
    for flag in _private.MODE_FLAGS:
        patches.callback(setattr, sys.modules[flag.module], flag.name, flag.get())
    if _private.SET_MODE_FLAG.exists():  # It keeps a copy of the last flag in C++.
        patches.callback(_private.SET_MODE_FLAG, _private.MODE_FLAGS[-1].get())


def _patch_for_threads(patches: contextlib.ExitStack) -> None:
    patch_on_first_use()
    guard_dtensor()
    patches.callback(forget_shapes)
    _keep_mode_flags(patches)
    patches.enter_context(table_patches)
    _separate_generators(patches)
    hooks: list[tuple[object, str, Callable[..., Any]]] = [
        (threading.Thread, "start", _start_thread),
        (_native.Group, "serve", _serve),
        (vars(importlib)["_bootstrap"], "_find_and_load", _import_alone),
    ]
    for owner, name, hook in hooks:
        patches.enter_context(swapped(owner, name, wrapped(getattr(owner, name), hook)))


thread_patches = SharedPatches(_patch_for_threads)
