"""Finds the backend that `runtime.backend` names among those registered with torch."""

from collections.abc import Callable
from datetime import timedelta

import torch
import torch.distributed as dist

from . import _private
from .errors import SetupError


def find_backend(name: str, wanted: str) -> tuple[Callable[..., object], torch.device]:
    """Returns a function that creates the backend, and the type of device that it will run on.

    `wanted` is the type of device that the user asked for, or "auto".
    """
    name = name.lower()
    plugins = _private.BACKEND_PLUGINS.get()
    # Newer releases register their own backends, and those from entry points, only on demand.
    if _private.LOAD_BACKEND.exists():
        _private.LOAD_BACKEND(name)
    if name.upper() not in plugins:
        known = ", ".join(sorted({"gloo", "nccl", *map(str.lower, plugins)}))
        raise SetupError(
            f"runtime.backend is {name!r}, which is not registered with torch; import its "
            f"package before rankmesh.init. The registered backends are: {known}"
        )
    plugin = plugins[name.upper()]

    def create(
        store: dist.Store, rank: int, ranks: list[int], group: str, timeout_ms: int
    ) -> object:
        timeout = timedelta(milliseconds=timeout_ms)
        if not plugin.extended_api:
            return plugin.creator_fn(store, rank, len(ranks), timeout)
        options = _private.BACKEND_OPTIONS()
        options.store, options.timeout, options.group_id = store, timeout, group
        options.group_rank, options.group_size = rank, len(ranks)
        options.global_ranks_in_group = ranks
        return plugin.creator_fn(options, None)

    accelerator = torch.accelerator.current_accelerator(check_available=True)
    present = [accelerator.type, "cpu"] if accelerator else ["cpu"]
    supported = dist.Backend.backend_capability[name]
    for device in present:
        if device in supported and wanted in (device, "auto"):
            return create, torch.device(device)
    raise SetupError(
        f"the backend {name} runs on {', '.join(supported)}, but the device is {wanted} and "
        f"this machine has {', '.join(present)}"
    )
