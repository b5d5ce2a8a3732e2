"""Asking a live job."""

import statistics
from collections.abc import Iterator

import asking
from measuring import NATIVE, measure, medians
from rows import Row


def status() -> Iterator[Row]:
    sleeper = statistics.median(asking.times_to_name_a_sleeper())
    yield Row("a sleeper of 16 processes is named, vs a limit", sleeper, 2, 1)
    threads = measure(NATIVE, "status", 512)["time/rankmesh"]
    yield Row("a sleeper of 512 threads is named, vs a limit", threads, 5, 1)
    for name, late in [("a straggler is named alone", 0.02), ("a healthy job blames nobody", 0)]:
        right = asking.right_answers(4, late)
        yield Row(f"{name}, in 4 jobs", right, 4, 1, "", more_is_better=True)
    found = measure(NATIVE, "figures", ranks=2)
    yield Row(
        "keeping the figures, vs a 4 B all_reduce", found["figures"], found["all_reduce"], 100
    )
    steps = medians(asking.step_times_beside_watch())
    yield Row("a step under --watch, vs alone", steps["watched"], steps["alone"], 0.99)
    yield Row("the slowest refusal, vs a limit", max(asking.times_to_refuse()), 3, 1)
