"""The state that a collection from `init` shares with its copies and its groups."""

import atexit
import contextlib
import os
import sys
from collections.abc import Callable
from typing import Any

from . import _native
from ._device_mesh import patch_on_first_use
from ._gpu_patches import patch_torch_for_gpus
from ._rank_state import RankState
from ._torch_tables import TorchTables


def is_failure(error: BaseException | None) -> bool:
    """Returns whether an exception means failure, which a successful `sys.exit` does not."""
    return error is not None and not (isinstance(error, SystemExit) and not error.code)


def _close_jobs_at_exit() -> None:
    with contextlib.ExitStack() as stack:
        for job in _open_jobs:
            stack.callback(job.close_at_exit)


# Registering this at import makes it run after the program's own exit handlers, which may use
# its groups.
_open_jobs: "list[Job]" = []
atexit.register(_close_jobs_at_exit)


class Job:
    """One rank's part in a job.

    With `owns_process` it is closed when the process exits. Ranks that are threads of a test do not
    own their process, and neither does a fake rank; each of those has a `state` of its own instead.
    `is_joined` marks a job from `join_jobs`.
    """

    def __init__(
        self,
        native: _native.Collection,
        *,
        owns_process: bool,
        is_joined: bool = False,
        state: RankState | None = None,
    ) -> None:
        self.native = native
        self.tables = TorchTables(
            native,
            patch_on_first_use,
            may_be_default=not is_joined,
            is_joined=is_joined,
            state=state,
        )
        if self.tables in TorchTables.on_gpus:
            patch_torch_for_gpus()
        # The served methods, keyed by the group's and method's names, and then by the object's id.
        self.remote_methods: dict[tuple[str, str], dict[int, Callable[..., Any]]] = {}
        self.successor: Job | None = None
        self._owns_process = owns_process
        self._pid = os.getpid()
        if owns_process:
            _open_jobs.append(self)

    def single_rank_group(self) -> _native.Group:
        """Returns a group whose only member is this rank."""
        if "rankmesh_alone" in self.native.names():
            return self.native.get("rankmesh_alone")
        return self.native.new_group("rankmesh_alone", [self.native.rank()], None, None, None)

    def replace_after_shrink(self, native: _native.Collection) -> "Job":
        """Closes this job, and returns a new one for the collection that a shrink has made."""
        self.close(failure=False)
        self.successor = Job(native, owns_process=self._owns_process, state=self.tables.state)
        return self.successor

    def close(self, *, failure: bool) -> None:
        """Closes the job. With `failure`, it aborts unfinished calls instead of waiting."""
        with contextlib.suppress(ValueError):
            _open_jobs.remove(self)
        if os.getpid() != self._pid:
            return  # A forked child must touch neither the job nor torch's groups.
        try:
            self.native.close(failure)
        finally:
            self.tables.unregister_all()
            self.remote_methods.clear()

    def close_at_exit(self) -> None:
        """Closes a job that is still open when the process exits."""
        failure = hasattr(sys, "last_value")
        self.native.close_at_exit(failure)
        self.close(failure=failure)
