"""Patches that are undone once nothing needs them any more."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from ._patching import wrapped
from ._private import PrivateName


@contextlib.contextmanager
def swapped(owner: object, name: str, value: object) -> Iterator[None]:
    """Gives an attribute another value until the end of the block."""
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def replaced(name: PrivateName, value: object) -> contextlib.AbstractContextManager[None]:
    """Does the same for a private name of a module."""
    return swapped(sys.modules[name.module], name.name, value)


def hooked(name: PrivateName, hook: Callable[..., Any]) -> contextlib.AbstractContextManager[None]:
    """Makes calls of a module's private function go to `hook(original, ...)`."""
    return replaced(name, wrapped(name.get(), hook))


class SharedPatches:
    """Patches that stay for as long as they have a user. Any thread may be one.

    `apply` makes the patches, and puts on the stack whatever undoes them.
    """

    def __init__(self, apply: Callable[[contextlib.ExitStack], None]) -> None:
        self._apply = apply
        self._lock = threading.Lock()
        self._users = 0
        self._undo = contextlib.ExitStack()

    def acquire(self) -> None:
        with self._lock:
            if self._users == 0:
                with contextlib.ExitStack() as patches:
                    self._apply(patches)
                    self._undo = patches.pop_all()
            self._users += 1

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._undo.close()

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *error: object) -> None:
        self.release()
