"""The drop-in's hooks on torch."""

import dataclasses
import functools
import inspect
import sys
import traceback
from collections.abc import Callable
from datetime import timedelta
from types import TracebackType
from typing import Any

import torch
import torch.distributed as dist

from .. import _native, _private
from .._job import is_failure
from .._patching import intercept
from .._rank_state import current_state
from .._torch_tables import TorchTables
from .init_call import InitCall, backends_in
from .world import World

Original = Callable[..., Any]


class TorchHooks:
    """Constructing this installs the hooks. A public method replaces the function of its name."""

    def __init__(self, spec: _native.Spec) -> None:
        self.spec = spec
        self.world: World | None = None
        self._device_is_chosen = False
        intercept(torch.cuda, "set_device", self.set_device)
        intercept(torch.accelerator, "set_device_index", self.set_device)
        for hook in (self.init_process_group, self.split_group, self.destroy_process_group):
            intercept(dist.distributed_c10d, hook.__name__, hook)
        require(_private.SET_PG_TIMEOUT, _private.NEW_GROUP)
        for setter in (_private.SET_PG_TIMEOUT, _private.SET_TIMEOUT):
            if setter.exists():
                intercept(dist.distributed_c10d, setter.name, self.set_pg_timeout)
        # Every call of new_group leads there, and torch.compile makes its own groups there.
        intercept(dist.distributed_c10d, _private.NEW_GROUP.name, self.new_group)

    def default_world(self) -> World | None:
        """Returns our world if it is torch's default group."""
        return self.world if self.world is not None and self.world.is_default() else None

    def set_device(self, original: Original, *arguments: Any, **options: Any) -> None:
        original(*arguments, **options)
        self._device_is_chosen = True

    def init_process_group(self, original: Original, *arguments: Any, **options: Any) -> None:
        given = by_name(original, arguments, options)
        # torch raises its own error for a second call, and a test's rank is not the program's.
        if dist.is_initialized() or current_state():
            original(*arguments, **options)
            return
        self._close_world(failure=True)  # A job is left over if its default group was aborted.
        known = {field.name for field in dataclasses.fields(InitCall)}
        call = InitCall(**{name: value for name, value in given.items() if name in known})
        others = [name for name, value in given.items() if name not in known and value]
        if others or not call.can_run_on_rankmesh():
            what = f"the argument {others[0]}" if others else f"the backend {call.backend}"
            original(*arguments, **options)
            _warn_once(f"the program runs on stock torch, since rankmesh does not support {what}")
        else:
            self.world = World(self.spec, call, device_is_chosen=self._device_is_chosen)
            sys.excepthook = _TracebackWithRank(dist.get_rank(), sys.excepthook)

    def new_group(self, original: Original, *arguments: Any, **options: Any) -> Any:
        if (world := self.default_world()) is None:
            return original(*arguments, **options)
        given = by_name(original, arguments, options)
        backend = given.get("backend")
        if world.supports(backend):
            return world.new_group(**given)
        if "fake" not in backends_in(backend).values():
            _warn_once(f"{backend} groups are left to torch, so a hang in one gets no verdict")
        world.record_torch_group(given.get("group_desc"), given.get("ranks"))
        return original(*arguments, **options)

    def split_group(self, original: Original, *arguments: Any, **options: Any) -> Any:
        """Makes a split that has a `group_desc` as a new group, which can then have that name."""
        given = by_name(original, arguments, options)
        world, parent = self.default_world(), given.get("parent_pg") or dist.group.WORLD
        has_name = given.get("group_desc") and given.get("split_ranks")
        if not (world and has_name and TorchTables.find(getattr(parent, "group_name", ""))):
            return original(*arguments, **options)
        ranks = dist.get_process_group_ranks(parent)
        made = [
            world.new_group(
                [ranks[member] for member in members],
                given.get("timeout"),
                given.get("backend") or dist.get_backend(parent),
                given.get("pg_options"),
                use_local_synchronization=parent is not dist.group.WORLD,
                group_desc=given["group_desc"],
                sort_ranks=False,
            )
            for members in given["split_ranks"]
        ]
        return next((each for each in made if isinstance(each, dist.ProcessGroup)), made[0])

    def destroy_process_group(self, original: Original, group: Any = None) -> None:
        is_simulated = current_state() is not None  # A fake rank withdraws during the call.
        original(group)
        if self.world is None or is_simulated:
            return
        if self.world.is_default():
            self.world.close_if_shadow(group)
        else:
            self._close_world(failure=is_failure(sys.exc_info()[1]))

    def set_pg_timeout(self, original: Original, timeout: timedelta, group: Any = None) -> None:
        """Sets our groups' timeouts itself, since older releases of torch skip them on the CPU."""
        name = getattr(dist.group.WORLD if group is None else group, "group_name", "")
        if not (found := TorchTables.find(name)):
            original(timeout, group)
            return
        tables, own = found
        if not (self.world and tables is self.world.job.tables and self.world.keeps_timeout(own)):
            own.set_timeout(min(timeout, _native.LONGEST_TIMEOUT))

    def _close_world(self, *, failure: bool) -> None:
        world, self.world = self.world, None
        if world is not None:
            world.job.close(failure=failure)


_signature = functools.cache(inspect.signature)


def by_name(function: Original, arguments: Any, options: Any) -> dict[str, Any]:
    """Returns the arguments of a call by the names of the function's parameters."""
    return dict(_signature(function).bind(*arguments, **options).arguments)


@functools.cache
def _warn_once(text: str) -> None:
    if dist.get_rank() == 0:
        _native.warn(text)


def require(*functions: _private.PrivateName) -> None:
    """Raises a SetupError unless each function exists, with the parameters that we rely on."""
    for function in functions:
        if lost := function.members - _signature(function.get()).parameters.keys():
            raise function.lost(min(lost))


class _TracebackWithRank:
    """An excepthook that starts each line with the rank, since the ranks' output is mixed.

    torch's own `init_process_group` installs one that does the same.
    """

    def __init__(self, rank: int, earlier: Callable[..., object]) -> None:
        self._rank = rank
        self._earlier: Callable[..., object] = getattr(earlier, "_earlier", earlier)

    def __call__(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        if self._earlier is not sys.__excepthook__:
            self._earlier(kind, error, trace)
            return
        lines = "".join(traceback.format_exception(kind, error, trace)).splitlines(keepends=True)
        sys.stderr.write("".join(f"[rank{self._rank}]: {line}" for line in lines))
