"""Interprets the arguments of `init_process_group` as stock torch does."""

import os
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, cast

import torch
import torch.distributed as dist

from .. import _native
from .._build import StoreAndRank
from ..errors import ArgumentError

_cuda: Any = torch.cuda
# These have no rendezvous at which our ranks could meet.
_WITHOUT_STORE = {"fake", "mpi", "threaded"}


def backends_in(backend: str | None) -> dict[str, str]:
    """Splits a string such as "cpu:gloo,cuda:nccl" by device. A plain name has the device ""."""
    parts = (part.rpartition(":") for part in (backend or "").lower().split(","))
    # From 2.16 torch has several classes for NCCL, with names such as "nccl2".
    return {
        device: "nccl" if name.startswith("nccl") else name
        for device, _, name in parts
        if name not in ("", "undefined")
    }


@dataclass(frozen=True)
class InitCall:
    """One call of `init_process_group`. The fields are those of its arguments that we support."""

    backend: str | None = None
    init_method: str | None = None
    timeout: timedelta | None = None
    world_size: int = -1
    rank: int = -1
    store: dist.Store | None = None
    group_name: str = ""  # torch ignores this too.
    pg_options: object = None
    device_id: torch.device | int | None = None

    def __post_init__(self) -> None:
        if self.store is not None and self.init_method is not None:
            raise ArgumentError("init_process_group takes a store or an init_method, not both")

    def main_backend(self) -> str | None:
        """Returns the backend for the rank's own device, or None if the machine is to decide."""
        if names := set(backends_in(self.backend).values()):
            return min(names - {"gloo"} or names)
        device = self.device()
        return dist.Backend.default_device_backend_map.get(device.type) if device else None

    def can_run_on_rankmesh(self) -> bool:
        """Returns whether a job can have these backends: one of any kind, and Gloo for the CPU."""
        by_device = backends_in(self.backend)
        others = set(by_device.values()) - {"gloo"}
        mixes = len(set(by_device.values())) > 1 and by_device.get("cpu") != "gloo"
        return len(others) <= 1 and not mixes and not others & _WITHOUT_STORE

    def device(self) -> torch.device | None:
        """Returns `device_id` as a device."""
        return None if self.device_id is None else torch.device(self.device_id)

    def device_for(self, backend: str | None, *, is_chosen: bool) -> torch.device | None:
        """Returns the device that the program chose, or None to choose by the local rank.

        GPU 0 is also current if the program chose nothing, so it counts only if `is_chosen`.
        """
        if backend == "gloo":
            return None
        if self.device_id is not None:
            return self.device()
        if backend not in (None, "nccl") or not _cuda.is_available():
            return None
        if _cuda.is_initialized() and (is_chosen or _cuda.current_device() > 0):
            return torch.device("cuda", _cuda.current_device())
        local_rank = os.environ.get("LOCAL_RANK", "")
        if local_rank.isdecimal() and int(local_rank) < _cuda.device_count():
            return torch.device("cuda", int(local_rank))
        return None

    def find_store(self) -> "StoreAndRank | None":
        """Returns where the ranks meet, or None if the launcher's variables already say that."""
        if self.store is not None:
            return self.store, self.rank, self.world_size
        if self.init_method in (None, "env://") and self._agrees_with_launcher():
            return None
        timeout = self.timeout or dist.default_pg_timeout
        url = self.init_method or "env://"
        stores = dist.rendezvous(url, self.rank, self.world_size, timeout=timeout)
        return cast(StoreAndRank, next(stores))

    def _agrees_with_launcher(self) -> bool:
        """Returns whether a launcher has given this process the rank that the program asks for."""
        given = os.environ if "WORLD_SIZE" in os.environ else _native.torchrun_variables()
        return os.environ.get("LOCAL_RANK", "0").isdecimal() and all(
            given.get(name, "").isdecimal() and asked in (-1, int(given[name]))
            for name, asked in (("RANK", self.rank), ("WORLD_SIZE", self.world_size))
        )
