"""A job that takes the place of torch's default group, and makes the groups a program asks for."""

import contextlib
import hashlib
import itertools
import operator
import os
import re
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import Any, cast

import torch
import torch.distributed as dist

from .. import _native, _private
from .._build import StoreAndRank, start_job
from ..errors import ArgumentError
from ._agreement import backend_of, require_agreement
from ._initialiser import InitialiserCall
from ._options import options_for, pass_on_other_options

_cuda: Any = torch.cuda


class World:
    """The job behind one call of `init_process_group`, whose arguments the constructor takes."""

    def __init__(
        self,
        spec: _native.Spec,
        *,
        device_is_chosen: bool,
        backend: str | None = None,
        init_method: str | None = None,
        timeout: timedelta | None = None,
        world_size: int = -1,
        rank: int = -1,
        store: dist.Store | None = None,
        group_name: str = "",  # torch ignores this too.
        pg_options: object = None,
        device_id: torch.device | int | None = None,
        **others: object,
    ) -> None:
        if unknown := [name for name, value in others.items() if value]:
            raise ArgumentError(f"rankmesh does not support {unknown[0]} in init_process_group")
        backend = _choose_backend(spec, backend)
        self._written = spec
        self._spec = _native.with_world(
            spec, options_for(spec, "world", timeout, backend, pg_options), backend
        )
        store_and_rank = _find_store(init_method, store, rank, world_size, timeout)
        device = _choose_device(backend, device_id, device_is_chosen)
        self.job = start_job(self._spec, store_and_rank, device, for_framework=True)
        self._backend = backend or ("gloo" if self.job.native.device().type == "cpu" else "nccl")
        self._default = self.job.tables.register(self.job.native.get("world"))
        pass_on_other_options(pg_options, self._default)
        self._call: InitialiserCall | None = None  # set while Megatron's initialiser runs
        self._initialiser_groups: set[str] = set()
        self._groups_by_shadow: dict[dist.ProcessGroup, _native.Group] = {}

    def is_default(self) -> bool:
        return dist.group.WORLD is self._default

    def supports(self, backend: str | None) -> bool:
        return backends_in(backend) <= {self._backend, "gloo"}

    def new_group(
        self,
        ranks: Iterable[int] | None = None,
        timeout: timedelta | None = None,
        backend: str | None = None,
        pg_options: object = None,
        group_desc: str | None = None,
        sort_ranks: bool = True,
        **_connecting: object,
    ) -> object:
        """Works as torch's `new_group`, except that no rank waits and non-members do nothing."""
        members = self._members(ranks, sort=sort_ranks)
        name = self._call.record_group(group_desc, members) if self._call else None
        if self.job.native.rank() not in members:
            return dist.GroupMember.NON_GROUP_MEMBER

        wants_gloo = backends_in(backend) == {"gloo"}
        if name and wants_gloo and name in self.job.native.names():
            process_group = self.job.tables.register(self.job.native.get(name).cpu())
        else:
            full_name = name or self._free_name(group_desc or "group", members)
            backend = "gloo" if wants_gloo else self._backend
            options = options_for(self._written, full_name, timeout, backend, pg_options)
            group = _native.add_group(self.job.native, full_name, members, options, bool(name))
            is_shadow = backend != self._backend
            process_group = self.job.tables.register(group.cpu() if is_shadow else group)
            pass_on_other_options(pg_options, process_group)
            if is_shadow:
                self._groups_by_shadow[process_group] = group
        _private.SET_GROUP_DESC.of(process_group)(group_desc or "undefined")
        return process_group

    def record_torch_group(self, group_desc: str | None, ranks: Iterable[int] | None) -> None:
        """Records a group that torch makes, such as a ucc pipeline, since it shows the layout."""
        if self._call:
            self._call.record_group(group_desc, self._members(ranks, sort=True))

    def close_if_shadow(self, process_group: dist.ProcessGroup) -> None:
        """Closes a group that exists only for its shadow, once that has been destroyed."""
        if group := self._groups_by_shadow.pop(process_group, None):
            group.close()

    @contextlib.contextmanager
    def running_initialiser(self, call: InitialiserCall) -> Iterator[None]:
        """Gives Megatron's names to the groups made in the block, and then the job its plan."""
        native = self.job.native
        earlier = set(native.names())
        self._call = call
        try:
            yield
            _native.lay_out(native, call.complete(self._spec, native.world_size()))
        finally:
            self._call = None
            self._initialiser_groups |= set(native.names()) - earlier
        if self._spec.connects_eagerly():
            for name in native.names():
                native.get(name).connect(None)

    def close_initialiser_groups(self) -> None:
        """Closes the groups that `destroy_model_parallel` leaves open, and removes the plan.

        Those are the spec's own groups and, before Megatron-Core 0.21, most of Megatron's.
        """
        native = self.job.native
        for group in [
            native.get(name) for name in native.names() if name in self._initialiser_groups
        ]:
            group.close()
        self._initialiser_groups.clear()
        self.job.tables.unregister_closed()
        _native.lay_out(native, None)

    def _members(self, ranks: Iterable[int] | None, *, sort: bool) -> list[int]:
        world = range(self.job.native.world_size())
        members = list(world if ranks is None else map(operator.index, ranks))
        if len(set(members)) < len(members) or not all(rank in world for rank in members):
            raise ArgumentError(
                f"new_group({members}): each rank must be from 0 to {world[-1]}, with no repeats"
            )
        return sorted(members) if sort else members

    def _free_name(self, description: str, members: list[int]) -> str:
        """Returns an unused name, which all members choose without communicating.

        They agree because they have all made the same earlier groups with these members.
        """
        digest = hashlib.sha256(repr(members).encode()).hexdigest()[:8]
        stem = f"{re.sub('[^a-z0-9_]', '_', description.lower())[:40]}_{digest}"
        taken = set(self.job.native.names())
        names = (f"{stem}_{number}" if number > 1 else stem for number in itertools.count(1))
        return next(name for name in names if name not in taken)


def backends_in(backend: str | None) -> set[str]:
    """Returns the backends' names in a string such as "nccl" or "cpu:gloo,cuda:nccl"."""
    parts = (backend or "").lower().split(",")
    return {part.rpartition(":")[2] for part in parts} - {"", "undefined"}


def _choose_backend(spec: _native.Spec, backend: str | None) -> str | None:
    names = backends_in(backend)
    asked = min(names - {"gloo"} or names, default=None)
    path, written = backend_of(spec)
    if written and asked:
        require_agreement(spec, path, written, "init_process_group's backend", asked)
    return written or asked


def _choose_device(
    backend: str | None, device_id: torch.device | int | None, is_chosen: bool
) -> torch.device | None:
    """Returns the device that the program chose, or None to choose by the local rank.

    GPU 0 is also current if the program chose nothing, so it counts only if `is_chosen`.
    """
    if device_id is not None:
        return torch.device(device_id)
    if backend in (None, "nccl") and _cuda.is_initialized():
        index = _cuda.current_device()
        return torch.device("cuda", index) if is_chosen or index > 0 else None
    return None


def _find_store(
    init_method: str | None,
    store: dist.Store | None,
    rank: int,
    world_size: int,
    timeout: timedelta | None,
) -> "StoreAndRank | None":
    """Returns where the ranks meet, or None if the launcher's variables already say that."""
    if store is not None:
        return store, rank, world_size
    if (
        init_method in (None, "env://")
        and rank in (-1, int(os.environ.get("RANK", 0)))
        and world_size in (-1, int(os.environ.get("WORLD_SIZE", 1)))
    ):
        return None
    timeout = timeout or dist.default_pg_timeout
    stores = dist.rendezvous(init_method or "env://", rank, world_size, timeout=timeout)
    return cast(StoreAndRank, next(stores))
