"""Reading the weights that a module, a dict or a function stands for at this moment."""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, Literal, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from . import _native
from ._gathered_weights import (
    drop_gathered_copies,
    refuse_unfinished_gathers,
    shards_by_gathered_copy,
)
from ._modules import (
    NamedModules,
    WeightsError,
    as_modules,
    named_modules,
    refuse_old_fsdp,
    running_statistics,
    tensors_of,
    under_ddp,
    weights_of,
)
from ._shards import NativeShard, ShardMaker
from ._tensor_owners import TensorOwners, storage_of

Weights: TypeAlias = Module | Sequence[Module] | Mapping[str, Any] | Callable[[], Mapping[str, Any]]

_GIVE_THE_MODULE = "give plan_reshard the module itself"
_IS_A_COPY = "it is a copy of the module's weight, so filling it would not change the module"


class ReadResult(NamedTuple):
    shards: list[NativeShard]
    unusable: list[tuple[str, str]]  # a name, which may be empty, and what is wrong
    is_module: bool


class WeightReader:
    """Reads a plan's sources or its targets, again and again."""

    def __init__(self, given: Weights, role: Literal["source", "target"]) -> None:
        self._given = given
        self._role = role
        self._maker = ShardMaker(role)
        self._owners = TensorOwners()
        self._taken_from_modules: set[str] = set()  # names
        # The names and storages of the last dict in which nothing was stale.
        self._last_accepted: object = None
        self._is_planning = True

    def read(self) -> ReadResult:
        """It raises nothing of its own, since the other members must be told too."""
        roots = as_modules(self._given)
        result = ReadResult([], [], bool(roots))
        try:
            for root in roots:
                self._read_module(named_modules(root), result)
            if not roots:
                self._read_dict(result)
        except WeightsError as why:
            result.unusable.append(("", str(why)))
        self._is_planning = False
        result.shards.sort(key=itemgetter(0))
        return result

    def _prepare_to_read(self, modules: list[Module]) -> None:
        drop_gathered_copies(modules)
        if not self._is_planning:
            refuse_unfinished_gathers(modules)

    def _read_module(self, modules: NamedModules, result: ReadResult) -> None:
        self._prepare_to_read([module for _, module in modules])
        left_out = _statistics_that_ddp_overwrites(modules) if self._role == "source" else set()
        own_storages = None
        for name, value, is_own in weights_of(modules):
            if name in left_out:
                continue
            shards = self._maker.shards_of(name, value, result.unusable)
            result.shards.extend(shards)
            if self._role == "target" and not is_own:
                own_storages = own_storages or {
                    storage_of(tensor) for _, module in modules for _, tensor in tensors_of(module)
                }
                if any(x.numel() and storage_of(x) not in own_storages for _, x, *_ in shards):
                    result.unusable.append((name, _IS_A_COPY))

    def _read_dict(self, result: ReadResult) -> None:
        given: Any = self._given
        modules = self._owners.find_modules()
        self._prepare_to_read(modules)
        values = given() if callable(given) else given
        if not isinstance(values, Mapping):
            raise WeightsError(
                f"the {self._role}s are a {type(values).__name__}, not a module or a dict"
            )
        if self._is_planning and self._role == "target":
            # A state dict lists the modules that it came from. The older FSDP's holds copies.
            refuse_old_fsdp({path.rpartition(".")[2] for path in getattr(values, "_metadata", ())})
        if sharded := shards_by_gathered_copy(modules):
            values = {name: sharded.get(id(value), value) for name, value in values.items()}

        names = []  # the dict's, for each shard
        for name, value in values.items():
            shards = self._maker.shards_of(name, value, result.unusable)
            result.shards.extend(shards)
            names += [name] * len(shards)
        # Empty tensors count too, or else FSDP's ranks could disagree on what to reshard.
        tensors = [shard[1] for shard in result.shards]
        storages = list(map(_native.storage_of, tensors))

        unknown = self._owners.unknown(storages)
        if unknown and any(
            at in unknown and self._may_be_a_weight(name, values[name], at)
            for name, at in zip(names, storages, strict=True)
        ):
            self._owners.look_for({at: x for at, x in zip(storages, tensors, strict=True) if at})
            modules = self._owners.find_modules()
            if shards_by_gathered_copy(modules).keys() & map(id, values.values()):
                # Now that their modules are known, the shards can be read in their place.
                result.shards.clear()
                result.unusable.clear()
                return self._read_dict(result)
            self._prepare_to_read(modules)

        replaced = self._owners.replaced()
        if replaced or (names, storages) != self._last_accepted:
            for name, tensor, at in zip(names, tensors, storages, strict=True):
                if why := self._why_stale(name, values[name], tensor, at, replaced.get(at)):
                    result.unusable.append((name, why))
            self._last_accepted = None if result.unusable else (names, storages)

    def _may_be_a_weight(self, name: str, value: object, storage: Any) -> bool:
        """The search takes milliseconds, which new tensors for every run should not cost."""
        return (
            self._is_planning
            or name in self._taken_from_modules
            or isinstance(value, Parameter)
            or (not callable(self._given) and torch._C._storage_Use_Count(storage) > 1)
        )

    def _why_stale(
        self, name: str, value: object, tensor: Tensor, storage: int | None, replaced: str | None
    ) -> str | None:
        if replaced is not None:
            return (
                f'it was taken from a module whose "{replaced}" has since been replaced, given '
                f"other storage or resharded by FSDP; {_GIVE_THE_MODULE}"
            )
        if self._owners.has_owner(storage):
            self._taken_from_modules.add(name)
            return None
        if name in self._taken_from_modules and isinstance(value, Parameter):
            return f"it was taken from a module that no longer has it; {_GIVE_THE_MODULE}"
        # Such as `model.state_dict`, which is meant to give the model's own weights.
        is_method = isinstance(getattr(self._given, "__self__", None), Module)
        return _IS_A_COPY if is_method and self._role == "target" and tensor.numel() > 0 else None


def _statistics_that_ddp_overwrites(modules: NamedModules) -> set[str]:
    """Under DDP those of its first rank count: it gives them to the others before each forward."""
    prefixes = tuple(prefix for prefix, ddp in under_ddp(modules) if ddp.process_group.rank() > 0)
    if not prefixes:
        return set()
    return {name for name in running_statistics(modules) if name.startswith(prefixes)}
