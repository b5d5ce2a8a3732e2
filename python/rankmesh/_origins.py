"""Which modules the tensors in a dict were taken from, and whether they still use them.

A tensor does not know its module, so the modules are looked for among the process's objects.
"""

from __future__ import annotations

import sys
import traceback
from collections import defaultdict
from collections.abc import Mapping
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


class _Origin(NamedTuple):
    root: int  # its id
    prefix: str
    name: str


class Origins:
    """Remembers, for the storages that it has been shown, the weights that were on them then."""

    def __init__(self) -> None:
        self._roots: dict[int, Module] = {}
        self._origins: dict[int, list[_Origin]] = {}
        self._pinned: list[StorageWeakRef] = []  # so that no other storage gets the same number
        self._modules: dict[tuple[int, str], Module] = {}

    def knows(self, storage: int) -> bool:
        return storage in self._origins

    def has_origin(self, storage: int) -> bool:
        return bool(self._origins.get(storage))

    def look_for(self, tensors: Mapping[int, Tensor]) -> None:
        """By storage. What it knew of these stays as it is, and all others are forgotten."""
        found: dict[int, list[_Origin]] = defaultdict(list)
        roots = _root_modules()
        for root in roots:
            modules = named_modules(root)
            shards = fsdp_shards(module for _, module in modules)
            for prefix, module in modules:
                for name, tensor in tensors_of(module):
                    held = {storage_of(tensor), storage_of(shards.get((id(module), name)))}
                    for storage in held:
                        if storage in tensors:
                            found[storage].append(_Origin(id(root), prefix, name))
        self._origins = {each: self._origins.get(each) or found[each] for each in tensors}
        self._pinned = [StorageWeakRef(tensor.untyped_storage()) for tensor in tensors.values()]
        known = self._roots | {id(root): root for root in roots}
        self._roots = {
            origin.root: known[origin.root] for each in self._origins.values() for origin in each
        }

    def find_modules(self) -> list[Module]:
        """The modules that are now where the parameters' modules were. It precedes `replaced`."""
        self._modules = {
            (key, prefix): module
            for key, root in self._roots.items()
            for prefix, module in named_modules(root)
        }
        return [
            module
            for each in self._origins.values()
            for root, prefix, name in each
            if (module := self._modules.get((root, prefix))) is not None
            and name in module._parameters
        ]

    def replaced(self, storage: int) -> str | None:
        """The name of a weight that was on the storage, and is no longer."""
        for origin in self._origins.get(storage, ()):
            root, prefix, name = origin
            module = self._modules.get((root, prefix))
            present = None
            if module is not None:
                held: Any = module._parameters if name in module._parameters else module._buffers
                present = storage_of(held[name]) if name in held else None
            # If it has left a storage that it shared, the dict may have followed it.
            if present != storage and origin not in self._origins.get(present or 0, ()):
                return prefix + name
        return None


def _root_modules() -> list[Module]:
    """Those that are part of no other."""
    modules = _native.instances_of(Module, _roots_of_frozen_objects)
    parts = {id(child) for module in modules for _, child in children_of(module)}
    return [module for module in modules if id(module) not in parts]


def _roots_of_frozen_objects() -> list[object]:
    frames = (each for top in sys._current_frames().values() for each in traceback.walk_stack(top))
    return [sys.modules, *(list(frame.f_locals.values()) for frame, _ in frames)]
