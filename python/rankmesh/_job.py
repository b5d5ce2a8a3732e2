"""What a built collection, its copies and its groups share."""

import atexit
import os
import sys
from collections.abc import Callable
from typing import Any

from . import _native
from ._torch_tables import TorchTables


def is_failure(error: BaseException | None) -> bool:
    return error is not None and not (isinstance(error, SystemExit) and not error.code)


class Job:
    """One rank's part in a job. Unless ranks are threads of a test, it is closed at exit."""

    def __init__(
        self, native: _native.Collection, *, owns_process: bool, is_joined: bool = False
    ) -> None:
        self.native = native
        self.tables = TorchTables(
            native, may_be_default=owns_process and not is_joined, is_joined=is_joined
        )
        # By group and method, then by the id of the object.
        self.remote_methods: dict[tuple[str, str], dict[int, Callable[..., Any]]] = {}
        self.successor: Job | None = None
        self._owns_process = owns_process
        self._pid = os.getpid()
        if owns_process:
            atexit.register(self._close_at_exit)

    def single_rank_group(self) -> _native.Group:
        """A group of this rank by itself."""
        if "rankmesh_alone" in self.native.names():
            return self.native.get("rankmesh_alone")
        return self.native.new_group("rankmesh_alone", [self.native.rank()], None, None, None)

    def replace_after_shrink(self, native: _native.Collection) -> "Job":
        """After a shrink, whose collection this is."""
        self.close(failure=False)
        self.successor = Job(native, owns_process=self._owns_process)
        return self.successor

    def close(self, *, failure: bool) -> None:
        """After a `failure`, unfinished calls are cut short."""
        atexit.unregister(self._close_at_exit)
        if os.getpid() != self._pid:
            return  # A forked child leaves torch's groups alone too.
        try:
            self.native.close(failure)
        finally:
            self.tables.unregister_all()
            self.remote_methods.clear()

    def _close_at_exit(self) -> None:
        failure = hasattr(sys, "last_value")
        self.native.close_at_exit(failure)
        self.close(failure=failure)
