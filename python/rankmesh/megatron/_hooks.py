"""The hooks that `install` puts on functions of torch and Megatron.

Megatron's own initialiser still runs, so `parallel_state` holds what it always does. The only
difference is that the groups which it asks torch for are ours.
"""

import functools
import inspect
import os
import sys
import traceback
from collections.abc import Callable
from datetime import timedelta
from types import ModuleType, TracebackType
from typing import Any

import torch
import torch.distributed as dist

from .. import _native, _private
from .._job import is_failure
from .._patching import intercept, when_imported
from .._torch_tables import TorchTables
from ..errors import SetupError
from ._flags import parse_flags
from ._initialiser import InitialiserCall
from ._world import World, backends_in

Original = Callable[..., Any]


class Hooks:
    """Constructing this installs the hooks. A public method replaces the function of its name."""

    def __init__(self, spec: _native.Spec) -> None:
        self.spec = spec
        self.world: World | None = None
        self._device_is_chosen = False
        when_imported(_private.INITIALIZE.module, self._patch_parallel_state)
        when_imported(_private.PARSE_ARGS.module, self._patch_arguments)
        # Megatron reads its rank from torchrun's variables, whichever launcher started it.
        for name, value in _native.torchrun_variables().items():
            os.environ.setdefault(name, value)
        intercept(torch.cuda, "set_device", self.set_device)
        for hook in (self.init_process_group, self.new_group, self.destroy_process_group):
            intercept(dist.distributed_c10d, hook.__name__, hook)
        _require(_private.SET_PG_TIMEOUT)
        intercept(dist.distributed_c10d, _private.SET_PG_TIMEOUT.name, self.set_pg_timeout)

    def _patch_parallel_state(self, module: ModuleType) -> None:
        _require(_private.INITIALIZE, _private.DESTROY, _private.CREATE_GROUP)
        intercept(module, _private.INITIALIZE.name, self.initialize_model_parallel)
        intercept(module, _private.DESTROY.name, self.destroy_model_parallel)

    def _patch_arguments(self, module: ModuleType) -> None:
        _require(_private.PARSE_ARGS)
        intercept(module, _private.PARSE_ARGS.name, self.parse_args)

    def set_device(self, original: Original, *arguments: Any, **options: Any) -> None:
        original(*arguments, **options)
        self._device_is_chosen = True

    def init_process_group(self, original: Original, *arguments: Any, **options: Any) -> None:
        given = _by_name(original, arguments, options)
        if dist.is_initialized():
            original(*arguments, **options)  # torch raises its own error for a second call.
        self._close_world(failure=True)  # A job is left over if its default group was aborted.
        if "fake" in backends_in(given.get("backend")):
            _warn_once("the fake backend communicates nothing, so rankmesh leaves it to torch")
            original(*arguments, **options)
        else:
            self.world = World(self.spec, device_is_chosen=self._device_is_chosen, **given)
            sys.excepthook = _TracebackWithRank(dist.get_rank(), sys.excepthook)

    def new_group(self, original: Original, *arguments: Any, **options: Any) -> Any:
        given = _by_name(original, arguments, options)
        if self.world is None or not self.world.is_default():
            return original(*arguments, **options)
        if self.world.supports(given.get("backend")):
            return self.world.new_group(**given)
        _warn_once(f"{given['backend']} groups are left to torch, so a hang in one gets no verdict")
        self.world.record_torch_group(given.get("group_desc"), given.get("ranks"))
        return original(*arguments, **options)

    def destroy_process_group(self, original: Original, group: Any = None) -> None:
        original(group)
        if self.world is None:
            return
        if self.world.is_default():
            self.world.close_if_shadow(group)
        else:
            self._close_world(failure=is_failure(sys.exc_info()[1]))

    def set_pg_timeout(self, original: Original, timeout: timedelta, group: Any = None) -> None:
        """Sets our groups' timeouts itself, since older releases of torch skip them on the CPU."""
        name = getattr(dist.group.WORLD if group is None else group, "group_name", "")
        if found := TorchTables.find(name):
            found[1].set_timeout(min(timeout, _native.LONGEST_TIMEOUT))
        else:
            original(timeout, group)

    def parse_args(self, original: Original, *arguments: Any, **options: Any) -> Any:
        return parse_flags(self.spec, original, **_by_name(original, arguments, options))

    def initialize_model_parallel(self, original: Original, *arguments: Any, **options: Any) -> Any:
        call = InitialiserCall(self.spec, original, _by_name(original, arguments, options))
        if self.world is not None and self.world.is_default():
            with self.world.running_initialiser(call):
                return original(**call.arguments)
        if dist.is_initialized() and dist.get_backend() != "fake":
            raise SetupError(
                "torch's default group was not made through rankmesh.megatron, so rankmesh cannot "
                "provide Megatron's groups; make it with torch.distributed.init_process_group"
            )
        return original(**call.arguments)

    def destroy_model_parallel(self, original: Original, *arguments: Any, **options: Any) -> None:
        original(*arguments, **options)
        if self.world is not None:
            self.world.close_initialiser_groups()

    def _close_world(self, *, failure: bool) -> None:
        world, self.world = self.world, None
        if world is not None:
            world.job.close(failure=failure)


_signature = functools.cache(inspect.signature)


def _by_name(function: Original, arguments: Any, options: Any) -> dict[str, Any]:
    return dict(_signature(function).bind(*arguments, **options).arguments)


@functools.cache
def _warn_once(text: str) -> None:
    if os.environ.get("RANK", "0") == "0":
        print(f"rankmesh: warning: {text}", file=sys.stderr)


def _require(*functions: _private.PrivateName) -> None:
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
