"""Replaces functions of other libraries with ones that call our hooks."""

import functools
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any


def wrapped(original: Callable[..., Any], hook: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a function that looks like `original`, and calls `hook(original, ...)`."""

    @functools.wraps(original)
    def replacement(*arguments: Any, **options: Any) -> Any:
        return hook(original, *arguments, **options)

    return replacement


def intercept(module: ModuleType, name: str, hook: Callable[..., Any]) -> None:
    """Wraps the module's function, both there and in every module that has imported it by name."""
    original = getattr(module, name)
    replacement = wrapped(original, hook)
    for loaded in list(sys.modules.values()):
        # Asking a lazy module for an attribute would load it, and isinstance() asks for one.
        if issubclass(type(loaded), ModuleType):
            names = object.__getattribute__(loaded, "__dict__")
            if names.get(name) is original:
                names[name] = replacement


def when_imported(name: str, patch: Callable[[ModuleType], None]) -> None:
    """Patches the module now if it is loaded, and otherwise when the program imports it.

    We do not import it ourselves, because the import may depend on set-up that the program does
    first.
    """
    if name in sys.modules:
        patch(sys.modules[name])
    else:
        sys.meta_path.insert(0, _PatchingFinder(name, patch))


@dataclass(eq=False)
class _PatchingFinder(importlib.abc.MetaPathFinder):
    module_name: str
    patch: Callable[[ModuleType], None]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name != self.module_name:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None:
            spec.loader = _PatchingLoader(spec.loader, self.patch)
        return spec


@dataclass(eq=False)
class _PatchingLoader(importlib.abc.Loader):
    original: Any
    patch: Callable[[ModuleType], None]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original, name)

    def exec_module(self, module: ModuleType) -> None:
        self.original.exec_module(module)
        self.patch(module)
