"""Where rankmesh enters torch and Megatron.

Megatron's own initialiser runs, so `parallel_state` holds what it always does. Only the groups
that it asks torch for are ours.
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

from .. import _native
from .._job import is_failure
from .._torch_tables import TorchTables
from ..errors import SetupError
from ._flags import parse_flags
from ._initialiser import InitialiserCall
from ._patching import intercept, when_imported
from ._world import World, backends_in

SUPPORTED_RELEASES = "0.14 to 0.21"

Original = Callable[..., Any]


class Hooks:
    """In force from its construction. A method stands in for the function of its name."""

    def __init__(self, spec: _native.Spec) -> None:
        self.spec = spec
        self.world: World | None = None
        self._device_is_chosen = False
        when_imported("megatron.core.parallel_state", self._patch_parallel_state)
        when_imported("megatron.training.arguments", self._patch_arguments)
        # Megatron reads its rank from these, whatever started it.
        for name, value in _native.torchrun_variables().items():
            os.environ.setdefault(name, value)
        intercept(torch.cuda, set_device=self.set_device)
        intercept(
            dist.distributed_c10d,
            init_process_group=self.init_process_group,
            new_group=self.new_group,
            destroy_process_group=self.destroy_process_group,
            _set_pg_timeout=self._set_pg_timeout,
        )

    def _patch_parallel_state(self, module: ModuleType) -> None:
        _require(module, "initialize_model_parallel")
        _require(module, "destroy_model_parallel")
        _require(module, "create_group", "group_desc")
        intercept(
            module,
            initialize_model_parallel=self.initialize_model_parallel,
            destroy_model_parallel=self.destroy_model_parallel,
        )

    def _patch_arguments(self, module: ModuleType) -> None:
        _require(module, "parse_args", "extra_args_provider")
        intercept(module, parse_args=self.parse_args)

    def set_device(self, original: Original, *arguments: Any, **options: Any) -> None:
        original(*arguments, **options)
        self._device_is_chosen = True

    def init_process_group(self, original: Original, *arguments: Any, **options: Any) -> None:
        given = _by_name(original, arguments, options)
        if dist.is_initialized():
            original(*arguments, **options)  # It refuses.
        self._close_world(failure=True)  # One whose default group was aborted.
        if "fake" in backends_in(given.get("backend")):
            _warn_once("the fake backend communicates nothing, so its groups stay torch's")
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
        _warn_once(f"groups on the backend {given['backend']} stay torch's, without a verdict")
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

    def _set_pg_timeout(self, original: Original, timeout: timedelta, group: Any = None) -> None:
        """Older releases of torch pass over CPU groups that are not their own."""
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
                "torch's default group was made behind rankmesh.megatron's back, so Megatron's "
                "groups cannot be rankmesh's; make it with torch.distributed.init_process_group"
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


def _require(module: ModuleType, function: str, parameter: str = "") -> None:
    found = getattr(module, function, None)
    if found is None or (parameter and parameter not in inspect.signature(found).parameters):
        version = getattr(sys.modules.get("megatron.core.package_info"), "__version__", None)
        raise SetupError(
            f"rankmesh.megatron supports Megatron-Core {SUPPORTED_RELEASES}, and "
            f"{version or 'this release'} has no {module.__name__}.{function}({parameter}); "
            f"it is at {module.__file__}"
        )


class _TracebackWithRank:
    """As after torch's own `init_process_group`, since the ranks' lines are mixed."""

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
