"""Reads the current weights of a module, a dict, or a function that returns a dict."""

from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, Literal, NamedTuple, TypeAlias

from torch import Tensor
from torch.nn import Module, Parameter

from . import _native, _private
from ._gathered_weights import (
    HOOK_TABLES,
    managed_modules,
    prepare_to_read,
    shards_by_gathered_copy,
)
from ._modules import ModuleTree, WeightsError, as_modules, refuse_old_fsdp, tensors_of
from ._shards import NativeShard, Shard, ShardMaker
from ._tensor_owners import TensorOwners, storage_of

Weights: TypeAlias = Module | Sequence[Module] | Mapping[str, Any] | Callable[[], Mapping[str, Any]]

_GIVE_THE_MODULE = "give plan_reshard the module itself"
_IS_A_COPY = "it is a copy of the module's weight, so filling it would not change the module"


_FINGERPRINTED = {
    "children": _private.CHILDREN.name,
    "parameters": _private.PARAMETERS.name,
    "buffers": _private.BUFFERS.name,
    "unsaved_buffers": _private.NON_PERSISTENT_BUFFERS.name,
    "hook_tables": HOOK_TABLES,
    "local_tensor": _private.LOCAL_TENSOR.name,
    "spec": _private.DTENSOR_SPEC.name,
    "shard_class": Shard,
}


def new_fingerprint() -> _native.WeightsFingerprint:
    return _native.WeightsFingerprint(_FINGERPRINTED)


class ReadResult(NamedTuple):
    """The shards that were read, and the reasons why the other values cannot be used."""

    shards: list[NativeShard]
    unusable: list[tuple[str, str]]  # pairs of a name, which may be empty, and a reason
    is_module: bool


class WeightReader:
    """Reads a plan's sources or its targets, once for planning and again for each run."""

    def __init__(self, given: Weights, role: Literal["source", "target"]) -> None:
        self._given = given
        self._role = role
        self._maker = ShardMaker(role)
        self._owners = TensorOwners()
        self._taken_from_modules: set[str] = set()  # the dict's keys whose tensors had an owner
        # The names and storages of the last dict in which nothing was stale.
        self._last_accepted: object = None
        self._is_planning = True
        # Whether the last read depended on nothing but what a fingerprint records.
        self.has_fingerprint = False
        self._managed: list[Module] = []  # the modules of that read that a framework manages
        self._values: list[object] = []  # what `add_to` got from a function, for `read` to use

    def add_to(self, seen: _native.WeightsFingerprint) -> None:
        """Records the weights in `seen`. If that has not changed, `read` gives the same result."""
        if not self.has_fingerprint:
            return seen.invalidate()
        try:
            prepare_to_read(self._managed)
        except WeightsError:
            return seen.invalidate()  # `read` reports it.
        if roots := as_modules(self._given):
            return seen.add_modules(roots)
        values = self._take_values()
        self._values.append(values)
        if type(values) not in (dict, OrderedDict):
            return seen.invalidate()
        seen.add_modules(self._owners.roots())
        seen.add_values(values)

    def drop_values(self) -> None:
        self._values.clear()

    def _take_values(self) -> object:
        """Calls a function only once in a run, since it may be costly or a collective."""
        if self._values:
            return self._values.pop()
        return self._given() if callable(self._given) else self._given

    def read(self) -> ReadResult:
        """Reports bad weights in the result and not by raising, since all members must hear."""
        roots = as_modules(self._given)
        result = ReadResult([], [], bool(roots))
        self.has_fingerprint, self._managed = True, []
        try:
            for root in roots:
                self._read_module(ModuleTree(root), result)
            if not roots:
                self._read_dict(result)
        except WeightsError as why:
            result.unusable.append(("", str(why)))
        self._is_planning = False
        result.shards.sort(key=itemgetter(0))
        return result

    def _read_module(self, tree: ModuleTree, result: ReadResult) -> None:
        prepare_to_read(tree.modules, is_planning=self._is_planning)
        left_out = _statistics_that_ddp_overwrites(tree) if self._role == "source" else set()
        self._managed += managed_modules(tree.modules)
        self.has_fingerprint &= not left_out
        own_storages = None
        for name, value, is_own in tree.weights():
            if name in left_out:
                continue
            shards = self._maker.shards_of(name, value, result.unusable)
            result.shards.extend(shards)
            self.has_fingerprint &= is_own
            if not is_own and self._role == "target":
                own_storages = own_storages or {
                    storage_of(x) for module in tree.modules for _, x in tensors_of(module)
                }
                if any(x.numel() and storage_of(x) not in own_storages for _, x, *_ in shards):
                    result.unusable.append((name, _IS_A_COPY))

    def _read_dict(self, result: ReadResult) -> None:
        modules = self._owners.find_modules()
        prepare_to_read(modules, is_planning=self._is_planning)
        values = self._take_values()
        if not isinstance(values, Mapping):
            raise WeightsError(
                f"the {self._role}s are a {type(values).__name__}, not a module or a dict"
            )
        if self._is_planning and self._role == "target":
            # The older FSDP's state dict holds copies. Its metadata names the modules it came from.
            paths = getattr(values, _private.STATE_DICT_METADATA.name, ())
            refuse_old_fsdp({path.rpartition(".")[2] for path in paths})
        if sharded := shards_by_gathered_copy(modules):
            values = {name: sharded.get(id(value), value) for name, value in values.items()}

        names = []  # the dict's key for each shard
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
            prepare_to_read(modules, is_planning=self._is_planning)

        self._managed = managed_modules(modules)
        # A module may yet adopt a dict's tensor that has no owner.
        self.has_fingerprint = callable(self._given) or not self._owners.unknown(storages)
        replaced = self._owners.replaced()
        if replaced or (names, storages) != self._last_accepted:
            for name, tensor, at in zip(names, tensors, storages, strict=True):
                if why := self._why_stale(name, values[name], tensor, at, replaced.get(at)):
                    result.unusable.append((name, why))
            self._last_accepted = None if result.unusable else (names, storages)

    def _may_be_a_weight(self, name: str, value: object, storage: Any) -> bool:
        """Returns whether it is worth searching for a module that owns the value.

        The search takes milliseconds, which is too long for a dict that has new tensors in every
        run.
        """
        return (
            self._is_planning
            or name in self._taken_from_modules
            or isinstance(value, Parameter)
            or (not callable(self._given) and _private.STORAGE_USE_COUNT(storage) > 1)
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
        # A module's method, such as `model.state_dict`, is meant to return its own weights.
        is_method = isinstance(getattr(self._given, "__self__", None), Module)
        return _IS_A_COPY if is_method and self._role == "target" and tensor.numel() > 0 else None


def _statistics_that_ddp_overwrites(tree: ModuleTree) -> set[str]:
    """Names the running statistics that DDP replaces with its first rank's before each forward."""
    prefixes = tuple(prefix for prefix, ddp in tree.ddp_wrappers() if ddp.process_group.rank() > 0)
    if not prefixes:
        return set()
    return {name for name in tree.running_statistics() if name.startswith(prefixes)}
