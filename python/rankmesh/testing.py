"""Runs ranks as threads of one process, for tests that need no GPU, launcher or socket."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from . import _native
from ._collection import ProcessGroupCollection
from ._job import Job
from ._spec import SpecSource, read_spec
from .errors import ArgumentError, DeadlockError, RankError

__all__ = ["DeadlockError", "Fault", "RankError", "run_ranks"]

T = TypeVar("T")


@dataclass(frozen=True)
class Fault:
    """Makes a rank die or stall just before a call.

    The call is the rank's `occurrence`-th `operation` on `group`, and an empty name matches any.
    `operation` can also be a step of the job: "connect", "suspend", "resume", "commit_step",
    "regroup", "shrink" or "close".
    """

    kind: Literal["die", "stall"]
    rank: int
    group: str = ""
    operation: str = ""
    occurrence: int = 1

    def __post_init__(self) -> None:
        if self.kind not in ("die", "stall"):
            raise ArgumentError(f"a fault's kind must be 'die' or 'stall', not {self.kind!r}")


def run_ranks(
    spec: SpecSource,
    body: Callable[[ProcessGroupCollection], T],
    *,
    world_size: int | None = None,
    seed: int | None = None,
    hosts: Sequence[str] = (),
    domains: Sequence[str] = (),
    faults: Sequence[Fault] = (),
    **mesh: Any,
) -> list[T | None]:
    """Runs `body(pgs)` on every rank, and returns the results in the order of the ranks.

    For a rank that a fault has stopped, the result is that of the spare that replaced it, or else
    None.

    The first exception releases the other ranks, and is raised as the cause of a RankError. A
    mismatch or a deadlock fails at once. `seed` delays the ranks' calls at random. `hosts` and
    `domains` name each rank's host and NVLink domain.
    """
    jobs: list[Job] = []
    results: dict[int, T] = {}
    errors: dict[int, BaseException] = {}

    def run_rank(native: _native.Collection) -> None:
        jobs.append(job := Job(native, owns_process=False))
        try:
            results[native.rank()] = body(ProcessGroupCollection._built(native, job))
        except BaseException as error:
            errors[native.rank()] = error
            raise

    given = [(f.kind == "stall", f.rank, f.group, f.operation, f.occurrence) for f in faults]
    try:
        parsed = read_spec(spec, mesh)
        count = _native.run_ranks(parsed, run_rank, world_size, seed, hosts, domains, given)
    except RankError as error:
        raise error from errors.get(error.rank)
    finally:
        for job in jobs:
            job.close(failure=True)
            if job.successor:
                jobs.append(job.successor)
    return [results.get(rank) for rank in range(count)]
