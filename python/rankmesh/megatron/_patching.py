"""Gets between a program and the functions that it calls."""

import functools
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any


def intercept(module: ModuleType, **hooks: Callable[..., Any]) -> None:
    """Calls of `module.NAME(...)` become `hook(original, ...)`, in modules that imported it too."""
    replacements = {}
    for name, hook in hooks.items():
        original = getattr(module, name)
        replacements[name] = original, _passing(original, hook)
    for loaded in list(sys.modules.values()):
        # Asking a lazy module for an attribute would load it.
        names = object.__getattribute__(loaded, "__dict__") if _is_module(loaded) else {}
        for name, (original, replacement) in replacements.items():
            if names.get(name) is original:
                names[name] = replacement


def _is_module(entry: object) -> bool:
    return issubclass(type(entry), ModuleType)


def _passing(original: Callable[..., Any], hook: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def replacement(*arguments: Any, **options: Any) -> Any:
        return hook(original, *arguments, **options)

    return replacement


def when_imported(name: str, patch: Callable[[ModuleType], None]) -> None:
    """Patches the module now, or once the program imports it, which may need the program's help."""
    if name in sys.modules:
        patch(sys.modules[name])
    else:
        sys.meta_path.insert(0, _PatchingFinder(name, patch))


class _PatchingFinder(importlib.abc.MetaPathFinder):
    def __init__(self, name: str, patch: Callable[[ModuleType], None]) -> None:
        self._name = name
        self._patch = patch

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name != self._name:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None:
            loader: Any = spec.loader
            spec.loader = _PatchingLoader(loader, self._patch)
        return spec


class _PatchingLoader(importlib.abc.Loader):
    def __init__(self, loader: importlib.abc.Loader, patch: Callable[[ModuleType], None]) -> None:
        self._loader = loader
        self._patch = patch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        self._patch(module)
