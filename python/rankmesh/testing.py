"""Ranks as threads, and one fake rank of a huge job, for tests with no GPU, launcher or socket."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import torch

from . import _native
from ._collection import ProcessGroupCollection
from ._fake_rank import FakeRank, RecordedCall
from ._job import Job
from ._rank_state import RankState
from ._rank_threads import first_seed, running_rank, thread_patches
from ._spec import SpecSource, read_spec
from .errors import ArgumentError, DeadlockError, RankError

__all__ = ["DeadlockError", "FakeRank", "Fault", "RankError", "RecordedCall", "run_ranks"]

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

    Each rank has its own default group in torch.distributed, and its own CPU random generator. The
    generators start from different seeds, which the state of the caller's generator decides.

    The first exception releases the other ranks, and is raised as the cause of a RankError. One
    that skips the test, or marks it as an expected failure, is raised as it is. A mismatch or a
    deadlock fails at once. `seed` delays the ranks' calls at random. `hosts` and `domains` name
    each rank's host and NVLink domain.
    """
    jobs: list[Job] = []
    results: dict[int, T] = {}
    errors: dict[int, BaseException] = {}
    seed_of_rank_0 = first_seed()

    def run_rank(native: _native.Collection) -> None:
        number = native.rank() + native.generation() * native.world_size()  # A spare has its own.
        state = RankState(torch.Generator().manual_seed(seed_of_rank_0 + number))
        jobs.append(job := Job(native, owns_process=False, state=state))
        try:
            with running_rank(state):
                results[native.rank()] = body(ProcessGroupCollection._built(native, job))
        except BaseException as error:
            errors[native.rank()] = error
            raise

    given = [(f.kind == "stall", f.rank, f.group, f.operation, f.occurrence) for f in faults]
    parsed = read_spec(spec, mesh)
    with thread_patches:
        try:
            count = _native.run_ranks(parsed, run_rank, world_size, seed, hosts, domains, given)
        except RankError as error:
            cause = errors.get(error.rank)
            if isinstance(cause, _outcomes_of_tests()):
                raise cause from None
            raise error from cause
        finally:
            for job in jobs:
                job.close(failure=True)
                if job.successor:
                    jobs.append(job.successor)
    return [results.get(rank) for rank in range(count)]


def _outcomes_of_tests() -> tuple[type[BaseException], ...]:
    """Returns the exceptions with which the loaded test frameworks end a test without a failure."""
    outcomes = []
    if unittest := sys.modules.get("unittest"):
        outcomes.append(unittest.SkipTest)
    if pytest := sys.modules.get("pytest"):
        outcomes += [pytest.skip.Exception, pytest.xfail.Exception]
    return tuple(outcomes)
