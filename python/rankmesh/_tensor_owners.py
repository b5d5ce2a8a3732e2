"""Finds the modules that a dict's tensors were taken from, and whether they still use them.

A tensor does not know its module, so we search the process's objects for modules.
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

from . import _native, _private
from ._gathered_weights import fsdp_shards
from ._modules import ModuleTree, children_of, tensors_of


def storage_of(tensor: Tensor | None) -> int | None:
    """Returns the address of the tensor's storage or, for a DTensor, of its local tensor's."""
    return _native.storage_of(getattr(tensor, _private.LOCAL_TENSOR.name, tensor))


class _Owner(NamedTuple):
    """The place of a weight: the id of its outermost module, and its name within that."""

    root: int
    prefix: str
    name: str


class TensorOwners:
    """Remembers which weights were on each storage when `look_for` was given that storage."""

    def __init__(self) -> None:
        self._roots: dict[int, Module] = {}
        self._owners: dict[int, list[_Owner]] = {}
        # These keep any other storage from getting the same address.
        self._storage_refs: list[StorageWeakRef] = []
        # Each module's table of children, with a copy from the last walk, which reveals a change.
        self._children: list[tuple[object, object]] | None = None
        # Each storage and owner, with the table of tensors that the walk found in that place.
        self._tables: list[tuple[int, _Owner, Any]] = []
        # The modules of those owners that are parameters.
        self._modules: list[Module] = []

    def unknown(self, storages: Iterable[int | None]) -> set[int | None]:
        return set(storages).difference(self._owners, [None])

    def roots(self) -> list[Module]:
        """Returns the outermost modules around the owners."""
        return list(self._roots.values())

    def has_owner(self, storage: int | None) -> bool:
        return bool(storage and self._owners.get(storage))

    def look_for(self, tensors: Mapping[int, Tensor]) -> None:
        """Finds the owners of these tensors, which are keyed by storage.

        A storage whose owners were already known keeps them. All other storages are forgotten.
        """
        found: dict[int | None, list[_Owner]] = defaultdict(list)
        roots = _root_modules()
        for root in roots:
            tree = ModuleTree(root)
            shards = fsdp_shards(tree.modules)
            for prefix, module in tree.named:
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
        """Returns the modules that are now in the places of the parameters' modules.

        Call it before `replaced`.
        """
        if self._children is None or any(starmap(ne, self._children)):
            self._walk()
        return self._modules

    def replaced(self) -> dict[int | None, str]:
        """Returns, for each storage that a weight has left, the name of that weight."""
        replaced: dict[int | None, str] = {}
        for storage, owner, table in self._tables:
            present = storage_of(table[owner.name]) if owner.name in table else None
            # If the weight has left a shared storage, the dict may already hold its new one.
            if present != storage and owner not in self._owners.get(present or 0, ()):
                replaced[storage] = owner.prefix + owner.name
        return replaced

    def _walk(self) -> None:
        self._children, self._tables, self._modules = [], [], []
        places = {}
        for key, root in self._roots.items():
            for prefix, module in ModuleTree(root).named:
                places[key, prefix] = module
                self._children.append((_private.CHILDREN.of(module), dict(children_of(module))))
        for storage, owners in self._owners.items():
            for owner in owners:
                table: Any = {}
                if (holder := places.get((owner.root, owner.prefix))) is not None:
                    if owner.name in (table := _private.PARAMETERS.of(holder)):
                        self._modules.append(holder)
                    else:
                        table = _private.BUFFERS.of(holder)
                self._tables.append((storage, owner, table))


def _root_modules() -> list[Module]:
    """Returns the process's modules that are not inside another module."""
    modules = _native.instances_of(Module, _roots_of_frozen_objects)
    parts = {id(child) for module in modules for _, child in children_of(module)}
    return [module for module in modules if id(module) not in parts]


def _roots_of_frozen_objects() -> list[object]:
    """Returns starting points for finding the objects that `gc.freeze` hides from `gc`."""
    frames = (each for top in sys._current_frames().values() for each in traceback.walk_stack(top))
    return [sys.modules, *(list(frame.f_locals.values()) for frame, _ in frames)]
