"""How fast and how accurate `rankmesh status` is, and what it costs the job that it asks."""

import statistics
from collections.abc import Iterator

import asking
from measuring import NATIVE, measure, medians
from rows import Budget, RelativeLimit, Row


def status() -> Iterator[Row]:
    """No peer is measured here, so every row is a budget."""
    sleeper = statistics.median(asking.times_to_name_a_sleeper())
    yield Budget("naming a sleeping rank among 16 processes", sleeper, limit=2)
    threads = measure(NATIVE, "status", 512)["time/rankmesh"]
    yield Budget("naming a sleeping rank among 512 threads", threads, limit=5)
    for jobs, late in [("jobs with a straggler", 0.02), ("healthy jobs", 0)]:
        wrong = 4 - asking.right_answers(4, late)
        yield Budget(f"wrong answers in 4 {jobs}", wrong, limit=0, unit="")
    found = measure(NATIVE, "figures", ranks=2)
    limit = RelativeLimit(found["all_reduce"], "an all_reduce of 4 B", times=0.01)
    yield Budget("recording one call's statistics", found["figures"], limit)
    steps = medians(asking.step_times_beside_watch())
    limit = RelativeLimit(steps["alone"], "unwatched", times=1 / 0.99)
    yield Budget("a training step under --watch", steps["watched"], limit)
    yield Budget("giving up on a job that cannot be asked", max(asking.times_to_refuse()), limit=3)
