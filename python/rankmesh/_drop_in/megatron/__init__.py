"""The drop-in's hooks on Megatron.

Megatron's own initialiser still runs, so `parallel_state` holds what it always does. These hooks
give its groups their names, supply its flags from the spec, and give the job its plan.
"""

import os
from types import ModuleType
from typing import Any

import torch.distributed as dist

from ... import _native, _private
from ..._patching import intercept, when_imported
from ...errors import SetupError
from ..layout import OTHER_LAYOUTS
from ..torch_hooks import Original, TorchHooks, by_name, require
from ..world import World
from .flags import parse_flags
from .initialiser import InitialiserCall


def supply_torchrun_variables() -> None:
    """Sets the variables from which Megatron reads its rank, whichever launcher started it."""
    for name, value in _native.torchrun_variables().items():
        os.environ.setdefault(name, value)


def require_megatron_mesh(spec: _native.Spec) -> None:
    """Raises a SpecError if the spec has a layout that Megatron's initialiser cannot make."""
    for key in OTHER_LAYOUTS:
        if _native.gives(spec, key):
            _native.refuse(
                spec,
                key,
                f"Megatron's initialiser lays out one mesh with fixed axes; the spec has `{key}`",
                "write a single `mesh` with tp, pp and so on, or use rankmesh.init",
            )


class MegatronHooks:
    """Constructing this installs the hooks. A public method replaces the function of its name."""

    def __init__(self, torch_hooks: TorchHooks) -> None:
        self._torch = torch_hooks
        # The groups that the initialiser has made, and the world in which it made them.
        self._groups: set[str] = set()
        self._world: World | None = None
        when_imported(_private.INITIALIZE.module, self._patch_parallel_state)
        when_imported(_private.PARSE_ARGS.module, self._patch_arguments)

    def _patch_parallel_state(self, module: ModuleType) -> None:
        require(_private.INITIALIZE, _private.DESTROY, _private.CREATE_GROUP)
        intercept(module, _private.INITIALIZE.name, self.initialize_model_parallel)
        intercept(module, _private.DESTROY.name, self.destroy_model_parallel)

    def _patch_arguments(self, module: ModuleType) -> None:
        require(_private.PARSE_ARGS)
        intercept(module, _private.PARSE_ARGS.name, self.parse_args)

    def parse_args(self, original: Original, *arguments: Any, **options: Any) -> Any:
        require_megatron_mesh(self._torch.spec)
        supply_torchrun_variables()
        return parse_flags(self._torch.spec, original, **by_name(original, arguments, options))

    def initialize_model_parallel(self, original: Original, *arguments: Any, **options: Any) -> Any:
        require_megatron_mesh(self._torch.spec)
        call = InitialiserCall(self._torch.spec, original, by_name(original, arguments, options))
        if (world := self._torch.default_world()) is not None:
            return self._initialise(world, call, original)
        if dist.is_initialized() and dist.get_backend() != "fake":
            raise SetupError(
                "torch's default group was not made through rankmesh, so rankmesh cannot provide "
                "Megatron's groups; make it with torch.distributed.init_process_group"
            )
        return original(**call.arguments)

    def destroy_model_parallel(self, original: Original, *arguments: Any, **options: Any) -> None:
        """Also closes the groups that Megatron leaves open, and removes the plan.

        Those are the spec's own groups and, before Megatron-Core 0.21, most of Megatron's.
        """
        original(*arguments, **options)
        world, self._world = self._world, None
        if world is None or world is not self._torch.world:
            return
        native = world.job.native
        for group in [native.get(name) for name in native.names() if name in self._groups]:
            group.close()
        world.job.tables.unregister_closed()
        _native.lay_out(native, None)
        world.layout.take_back()

    def _initialise(self, world: World, call: InitialiserCall, original: Original) -> Any:
        native = world.job.native
        if world is not self._world:
            self._world, self._groups = world, set()
        world.layout.leave_to_framework()
        earlier = set(native.names())
        world.name_by_framework = call.record_group
        try:
            result = original(**call.arguments)
            _native.lay_out(native, call.complete(world.spec, native.world_size()))
        finally:
            world.name_by_framework = None
            self._groups |= set(native.names()) - earlier
        if world.spec.connects_eagerly():
            for name in native.names():
                native.get(name).connect(None)
        return result
