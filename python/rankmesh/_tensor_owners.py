"""Which modules the tensors in a dict were taken from, and whether they still use them.

A tensor does not know its module, so the modules are looked for among the process's objects.
"""

import sys
import traceback
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import starmap
from operator import ne
from typing import Any, NamedTuple

from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn import Module

from . import _native
from ._gathered_weights import fsdp_shards
from ._modules import children_of, named_modules, tensors_of


def storage_of(tensor: Tensor | None) -> int | None:
    """The address of its storage or, for a DTensor, of its local tensor's."""
    return _native.storage_of(getattr(tensor, "_local_tensor", tensor))


class _Owner(NamedTuple):
    root: int  # its id
    prefix: str
    name: str


class TensorOwners:
    """Remembers, for the storages that it has been shown, the weights that were on them then."""

    def __init__(self) -> None:
        self._roots: dict[int, Module] = {}
        self._owners: dict[int, list[_Owner]] = {}
        self._storage_refs: list[
            StorageWeakRef
        ] = []  # so that no other storage gets the same address
        # From the last walk over the roots: each module's table of children, and a copy of that;
        self._children: list[tuple[object, object]] | None = None
        # each owner with its storage, and the table of tensors that is in its place;
        self._tables: list[tuple[int, _Owner, Any]] = []
        # and the modules of those that are parameters.
        self._modules: list[Module] = []

    def unknown(self, storages: Iterable[int | None]) -> set[int | None]:
        return set(storages).difference(self._owners, [None])

    def has_owner(self, storage: int | None) -> bool:
        return bool(storage and self._owners.get(storage))

    def look_for(self, tensors: Mapping[int, Tensor]) -> None:
        """By storage. The owners that it knew of these stay, and all others are forgotten."""
        found: dict[int | None, list[_Owner]] = defaultdict(list)
        roots = _root_modules()
        for root in roots:
            modules = named_modules(root)
            shards = fsdp_shards(module for _, module in modules)
            for prefix, module in modules:
                for name, tensor in tensors_of(module):
                    for storage in {storage_of(tensor), storage_of(shards.get((id(module), name)))}:
                        found[storage].append(_Owner(id(root), prefix, name))
        self._owners = {each: self._owners.get(each) or found[each] for each in tensors}
        self._storage_refs = [StorageWeakRef(x.untyped_storage()) for x in tensors.values()]  # type: ignore[no-untyped-call]
        known = self._roots | {id(root): root for root in roots}
        self._roots = {
            owner.root: known[owner.root] for each in self._owners.values() for owner in each
        }
        self._children = None

    def find_modules(self) -> list[Module]:
        """The modules that are now where the parameters' modules were. It precedes `replaced`."""
        if self._children is None or any(starmap(ne, self._children)):
            self._walk()
        return self._modules

    def replaced(self) -> dict[int | None, str]:
        """By storage, the name of a weight that was on it and is no longer."""
        replaced: dict[int | None, str] = {}
        for storage, owner, table in self._tables:
            present = storage_of(table[owner.name]) if owner.name in table else None
            # If it has left a storage that it shared, the dict may have followed it.
            if present != storage and owner not in self._owners.get(present or 0, ()):
                replaced[storage] = owner.prefix + owner.name
        return replaced

    def _walk(self) -> None:
        self._children, self._tables, self._modules = [], [], []
        places = {}
        for key, root in self._roots.items():
            for prefix, module in named_modules(root):
                places[key, prefix] = module
                self._children.append((module._modules, dict(children_of(module))))
        for storage, owners in self._owners.items():
            for owner in owners:
                table: Any = {}
                if (holder := places.get((owner.root, owner.prefix))) is not None:
                    table = holder._buffers
                    if owner.name in holder._parameters:
                        table = holder._parameters
                        self._modules.append(holder)
                self._tables.append((storage, owner, table))


def _root_modules() -> list[Module]:
    """Those that are part of no other."""
    modules = _native.instances_of(Module, _roots_of_frozen_objects)
    parts = {id(child) for module in modules for _, child in children_of(module)}
    return [module for module in modules if id(module) not in parts]


def _roots_of_frozen_objects() -> list[object]:
    frames = (each for top in sys._current_frames().values() for each in traceback.walk_stack(top))
    return [sys.modules, *(list(frame.f_locals.values()) for frame, _ in frames)]
