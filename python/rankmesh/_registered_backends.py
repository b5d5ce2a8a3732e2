"""Backends that are registered with torch, for `runtime.backend`."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from .errors import SetupError

_c10d: Any = dist.distributed_c10d


def find_backend(name: str, wanted: str) -> tuple[Callable[..., object], torch.device]:
    """What makes one, and the kind of device that it will run on, which is `wanted` or "auto"."""
    name = name.lower()
    plugins = _c10d.Backend._plugins
    # Newer releases load their own, and those of entry points, on demand.
    if hasattr(_c10d.Backend, "_ensure_backend_registered"):
        _c10d.Backend._ensure_backend_registered(name)
    if name.upper() not in plugins:
        known = ", ".join(sorted({"gloo", "nccl", *map(str.lower, plugins)}))
        raise SetupError(
            f"runtime.backend is {name!r}, which is not registered with torch; import its "
            f"package before rankmesh.init. There are: {known}"
        )
    plugin = plugins[name.upper()]

    def create(
        store: dist.Store, rank: int, ranks: list[int], group: str, timeout_ms: int
    ) -> object:
        timeout = timedelta(milliseconds=timeout_ms)
        if not plugin.extended_api:
            return plugin.creator_fn(store, rank, len(ranks), timeout)
        options = _c10d._DistributedBackendOptions()
        options.store, options.timeout, options.group_id = store, timeout, group
        options.group_rank, options.group_size = rank, len(ranks)
        options.global_ranks_in_group = ranks
        return plugin.creator_fn(options, None)

    accelerator = torch.accelerator.current_accelerator(check_available=True)
    present = [accelerator.type, "cpu"] if accelerator else ["cpu"]
    supported = _c10d.Backend.backend_capability[name]
    for device in present:
        if device in supported and wanted in (device, "auto"):
            return create, torch.device(device)
    raise SetupError(
        f"the backend {name} runs on {', '.join(supported)}, but the device is {wanted} and "
        f"this machine has {', '.join(present)}"
    )
