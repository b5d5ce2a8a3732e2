"""The patches that torch.distributed needs once a job runs on GPUs."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from . import _native, _private
from ._flight_recorder import patch_flight_recorder
from ._patching import wrapped
from ._torch_tables import TorchTables


@functools.cache
def patch_torch_for_gpus() -> None:
    """Applies the patches on the first call. They stay for the life of the process."""
    c10d = dist.distributed_c10d
    vars(dist)["split_group"] = c10d.split_group = wrapped(c10d.split_group, _split_group)
    if _private.NCCL2_DEVICE.exists():
        _private.NCCL2_DEVICE.wrap(_choose_nccl_device)
    patch_flight_recorder()


def _split_group(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Binds our default group to a device for this one call, since torch splits only then.

    If the group stayed bound, `new_group` would connect at once, and would wait for the ranks
    outside the new group.
    """
    default: Any = dist.group.WORLD
    must_bind = TorchTables.default_owner() and default.bound_device_id is None
    if must_bind:
        default.bound_device_id = torch.device("cuda", torch.cuda.current_device())
    try:
        group = original(*arguments, **options)
    finally:
        if must_bind:
            default.bound_device_id = None
    # From 2.15 torch records the new group's calls itself, so its dumps would show them twice.
    if _private.RECORDER_HOOKS.exists() and _is_on_our_nccl(group):
        hooks = _private.RECORDER_HOOKS.of(_private.WORLD.get())
        if hook := hooks.pop(group, None):
            hook.remove()
    return group


def _is_on_our_nccl(group: object) -> bool:
    return isinstance(group, dist.ProcessGroup) and any(
        isinstance(_private.GET_BACKEND.of(group)(device), _native.ProcessGroupNCCL)
        for device in _private.DEVICE_TYPES.of(group)
    )


def _choose_nccl_device(original: Callable[..., Any], options: Any) -> Any:
    """Makes a group from torch's `new_group` use this rank's GPU.

    From 2.15 such a group connects at once. Unless the default group is bound to a device, torch
    guesses the GPU from the rank, and under many launchers that guess is another rank's GPU.
    """
    group, owner = options.process_group, TorchTables.default_owner()
    if owner and owner in TorchTables.on_gpus and group and group.bound_device_id is None:
        group.bound_device_id = owner.collection.device()
    return original(options)
