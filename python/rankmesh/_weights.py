"""Reading the weights that a module, a dict or a function stands for at this moment."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, Literal, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from . import _native
from ._gathered_weights import drop_gathered_copies, refuse_unfinished_gathers, shards_by_gathered_copy
from ._modules import (
    NamedModules,
    Unreadable,
    as_modules,
    named_modules,
    running_statistics,
    tensors_of,
    under_ddp,
    weights_of,
)
from ._origins import Origins, storage_of
from ._shards import NativeShard, ShardMaker

Weights: TypeAlias = Module | Sequence[Module] | Mapping[str, Any] | Callable[[], Mapping[str, Any]]

_GIVE_THE_MODULE = "give plan_reshard the module itself"
_IS_A_COPY = "it is a copy of the module's weight, so filling it would not change the module"


class Reading(NamedTuple):
    shards: list[NativeShard]
    unusable: list[tuple[str, str]]  # a name, which may be empty, and what is wrong
    is_module: bool


class _Entry(NamedTuple):
    """A dict's name and value, with the tensor of one of its shards, and that tensor's storage."""

    name: str
    value: object
    tensor: Tensor
    storage: int


class WeightReader:
    """Reads a plan's sources or its targets, again and again."""

    def __init__(self, given: Weights, role: Literal["source", "target"]) -> None:
        self._given = given
        self._role = role
        self._maker = ShardMaker(role)
        self._origins = Origins()
        self._taken_from_modules: set[str] = set()  # names
        self._is_planning = True

    def read(self) -> Reading:
        """It raises nothing of its own, since the other members must be told too."""
        roots = as_modules(self._given)
        reading = Reading([], [], bool(roots))
        try:
            for root in roots:
                self._read_module(named_modules(root), reading)
            if not roots:
                self._read_dict(reading)
        except Unreadable as why:
            reading.unusable.append(("", str(why)))
        self._is_planning = False
        reading.shards.sort(key=itemgetter(0))
        return reading

    def _settle(self, modules: list[Module]) -> None:
        drop_gathered_copies(modules)
        if not self._is_planning:
            refuse_unfinished_gathers(modules)

    def _read_module(self, modules: NamedModules, reading: Reading) -> None:
        self._settle([module for _, module in modules])
        left_out = _statistics_of_ddp_followers(modules) if self._role == "source" else set()
        own_storages = None
        for name, value, is_own in weights_of(modules):
            if name in left_out:
                continue
            shards = self._maker.shards_of(name, value, reading.unusable)
            reading.shards.extend(shards)
            if self._role == "target" and not is_own:
                own_storages = own_storages or {
                    storage_of(tensor) for _, module in modules for _, tensor in tensors_of(module)
                }
                if any(x.numel() and storage_of(x) not in own_storages for _, x, *_ in shards):
                    reading.unusable.append((name, _IS_A_COPY))

    def _read_dict(self, reading: Reading) -> None:
        given: Any = self._given
        modules = self._origins.find_modules()
        self._settle(modules)
        values = given() if callable(given) else given
        if not isinstance(values, Mapping):
            raise Unreadable(
                f"the {self._role}s are a {type(values).__name__}, not a module or a dict"
            )
        if sharded := shards_by_gathered_copy(modules):
            values = {name: sharded.get(id(value), value) for name, value in values.items()}

        # Empty tensors count too, or else FSDP's ranks could disagree on what to reshard.
        entries = []
        for name, value in values.items():
            for shard in self._maker.shards_of(name, value, reading.unusable):
                reading.shards.append(shard)
                if (storage := _native.storage_of(shard[1])) is not None:
                    entries.append(_Entry(name, value, shard[1], storage))

        if any(map(self._may_be_a_new_weight, entries)):
            self._origins.look_for({entry.storage: entry.tensor for entry in entries})
            modules = self._origins.find_modules()
            if shards_by_gathered_copy(modules).keys() & map(id, values.values()):
                # Now that their modules are known, the shards can be read in their place.
                reading.shards.clear()
                reading.unusable.clear()
                return self._read_dict(reading)
            self._settle(modules)
        self._refuse_what_is_stale(entries, reading)

    def _may_be_a_new_weight(self, entry: _Entry) -> bool:
        """The search takes milliseconds, which new tensors for every run should not cost."""
        return not self._origins.knows(entry.storage) and (
            self._is_planning
            or entry.name in self._taken_from_modules
            or isinstance(entry.value, Parameter)
            or (not callable(self._given) and torch._C._storage_Use_Count(entry.storage) > 1)
        )

    def _refuse_what_is_stale(self, entries: list[_Entry], reading: Reading) -> None:
        # Such as `model.state_dict`, which is meant to give the model's own weights.
        is_method = isinstance(getattr(self._given, "__self__", None), Module)
        replaced = {at: self._origins.replaced(at) for at in {entry.storage for entry in entries}}
        for name, value, tensor, storage in entries:
            if (weight := replaced[storage]) is not None:
                why = (
                    f'it was taken from a module whose "{weight}" has since been replaced, given '
                    f"other storage or resharded by FSDP; {_GIVE_THE_MODULE}"
                )
                reading.unusable.append((name, why))
            elif self._origins.has_origin(storage):
                self._taken_from_modules.add(name)
            elif name in self._taken_from_modules and isinstance(value, Parameter):
                why = f"it was taken from a module that no longer has it; {_GIVE_THE_MODULE}"
                reading.unusable.append((name, why))
            elif is_method and self._role == "target" and tensor.numel() > 0:
                reading.unusable.append((name, _IS_A_COPY))


def _statistics_of_ddp_followers(modules: NamedModules) -> set[str]:
    """Under DDP those of its first rank count: it gives them to the others before each forward."""
    followers = tuple(prefix for prefix, ddp in under_ddp(modules) if ddp.process_group.rank() > 0)
    if not followers:
        return set()
    return {name for name in running_statistics(modules) if name.startswith(followers)}
