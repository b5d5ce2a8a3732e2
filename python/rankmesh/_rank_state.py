"""Gives a simulated rank, which is an in-process rank or a fake one, its own torch.distributed.

torch keeps its default group and its tables of groups in one object for the whole process. While a
simulated rank is in use, that object is replaced by one that forwards to the tables of the rank on
whose behalf the calling thread runs. The process's own tables are never changed.
"""

from __future__ import annotations

import contextlib
import hashlib
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from typing import Any, Protocol

import torch
import torch.distributed as dist

from . import _native, _private
from ._members import members_of
from ._temporary_patches import SharedPatches, hooked, replaced
from .errors import Error


class _Tables(Protocol):
    """The part of TorchTables that this module uses."""

    collection: _native.Collection

    def register(self, group: _native.Group) -> dist.ProcessGroup: ...
    def default_owner(self) -> object: ...


class _Thread(threading.local):
    # The states that this thread has entered. None stands for the process's own.
    entered: tuple[RankState | None, ...] = ()


_thread = _Thread()
# The fake ranks that torch.distributed has been asked to see. It sees the last of them.
_fakes: list[RankState] = []


class RankState:
    """What one simulated rank has in place of the process's tables and its CPU generator.

    A fake rank has no `generator`, since it uses the process's. It has no thread of its own either,
    so it serves every thread that has not entered another state.
    """

    def __init__(self, generator: torch.Generator | None = None) -> None:
        self.generator = generator
        self.torch_names: set[str] = set()  # Those in torch's registry, which all ranks share.
        self._world = _World(self)
        self._tables: _Tables | None = None
        self._needs_default = False
        self._times_made: Counter[str] = Counter()

    def attach(self, tables: _Tables) -> None:
        """Makes these the tables of the rank's job, whose `world` becomes its default group."""
        self._tables, self._needs_default = tables, True

    def detach(self) -> None:
        """Records that the rank's job is being closed."""
        self._tables, self._needs_default = None, False

    def world(self) -> _World:
        """Returns the rank's tables.

        The default group is made only now, since it takes memory in proportion to the job's size.
        """
        if self._needs_default and self._tables:
            self._needs_default = False
            self._tables.register(self._tables.collection.get("world"))
        return self._world

    def new_group(
        self, members: list[int], timeout: timedelta | None, description: str | None
    ) -> object:
        """Works as torch's `new_group`, except that no rank waits and non-members do nothing."""
        assert self._tables is not None
        collection = self._tables.collection
        if collection.rank() not in members:
            return dist.GroupMember.NON_GROUP_MEMBER
        # The members agree on the name, because all of them have made the same earlier groups.
        digest = hashlib.sha256(repr(members).encode()).hexdigest()[:8]
        stem = f"torch_{re.sub('[^A-Za-z0-9_]', '_', description or 'group')[:32]}_{digest}"
        self._times_made[stem] += 1
        name = f"{stem}_{self._times_made[stem]}"
        limit = None if timeout is None else min(timeout, _native.LONGEST_TIMEOUT)
        group = self._tables.register(collection.new_group(name, members, limit, None, None))
        _private.SET_GROUP_DESC.of(group)(description or "undefined")
        return group

    def has_own_default(self) -> bool:
        """Returns whether the default group is the job's, and not one that torch made later."""
        return self._tables is not None and self._tables.default_owner() is self._tables


def current_state() -> RankState | None:
    """Returns the state that torch sees on this thread, or None if that is the process's own."""
    states = _thread.entered or _fakes
    return states[-1] if states else None


@contextlib.contextmanager
def entered(state: RankState | None) -> Iterator[None]:
    """Makes torch see this state on the calling thread, while `table_patches` have a user."""
    before = _thread.entered
    _thread.entered = (*before, state)
    _native.ThreadGenerators.use(state.generator if state else None)
    try:
        yield
    finally:
        _thread.entered = before
        outer = current_state()
        _native.ThreadGenerators.use(outer.generator if outer else None)


def bring_forward(state: RankState | None) -> None:
    """Makes torch see this fake rank from now on or, given None, the process's own state."""
    if state is None:
        for fake in list(_fakes):
            withdraw(fake)
    elif state.generator is None:
        if _thread.entered and _thread.entered[-1]:
            raise Error(
                "torch.distributed cannot see a FakeRank inside run_ranks, because each rank there "
                "has a default group already"
            )
        withdraw(state)
        table_patches.acquire()
        _fakes.append(state)


def withdraw(state: RankState | None) -> None:
    """Undoes `bring_forward`, so that torch sees what it saw before."""
    if state in _fakes:
        _fakes.remove(state)
        table_patches.release()


class _World:
    """One rank's counterpart of torch's `_World`. Each table is made when torch first asks."""

    def __init__(self, state: RankState) -> None:
        self.default_pg = None
        self._state = state

    def __getattr__(self, name: str) -> Any:
        process = _private.WORLD.get().of_process
        if name == "pg_config_info":  # It is computed from the tables.
            return getattr(type(process), name).fget(self)
        return vars(self).setdefault(name, type(getattr(process, name))())

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self)[name] = value
        if name == "group_count" and value == 0:  # The last step in destroying the default group.
            withdraw(self._state)


class _CurrentWorld:
    """Takes the place of torch's `_World`, and forwards to that of the current state."""

    of_process: Any

    def __init__(self, of_process: Any) -> None:
        vars(self)["of_process"] = of_process

    def __getattr__(self, name: str) -> Any:
        state = current_state()
        return getattr(state.world() if state else self.of_process, name)

    def __setattr__(self, name: str, value: Any) -> None:
        state = current_state()
        setattr(state.world() if state else self.of_process, name, value)


def _update_default(original: Callable[..., None], group: Any) -> None:
    """torch would also record the group's rank as that of the process."""
    if state := current_state():
        state.world().default_pg = group
    else:
        original(group)


def _register(original: Callable[..., None], name: str, group: Any) -> None:
    if state := current_state():
        state.torch_names.add(name)
    original(name, group)


def _unregister_all(original: Callable[..., None]) -> None:
    """torch would also remove the groups of the other ranks, and those of the process."""
    if state := current_state():
        while state.torch_names:
            _private.UNREGISTER_PROCESS_GROUP(state.torch_names.pop())
    else:
        original()


def _new_group(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Makes a simulated group whichever backend is asked for, since torch's would open sockets."""
    state = current_state()
    if not (state and state.has_own_default()):
        return original(*arguments, **options)

    def make(
        ranks: Iterable[int] | None = None,
        timeout: timedelta | None = None,
        *_backend: object,
        group_desc: str | None = None,
        sort_ranks: bool = True,
        **_connecting: object,
    ) -> object:
        members = members_of(ranks, dist.get_world_size(), sort=sort_ranks)
        return state.new_group(members, timeout, group_desc)

    return make(*arguments, **options)


def _patch_tables(patches: contextlib.ExitStack) -> None:
    patches.enter_context(replaced(_private.WORLD, _CurrentWorld(_private.WORLD.get())))
    patches.enter_context(hooked(_private.UPDATE_DEFAULT_PG, _update_default))
    patches.enter_context(hooked(_private.REGISTER_PROCESS_GROUP, _register))
    patches.enter_context(hooked(_private.UNREGISTER_ALL_GROUPS, _unregister_all))
    patches.enter_context(hooked(_private.NEW_GROUP, _new_group))


table_patches = SharedPatches(_patch_tables)
