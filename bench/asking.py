"""Measures `rankmesh status` against live jobs of 16 processes."""

import random
import signal
import socket
import subprocess
import time
from collections.abc import Iterator

import torch
from live_job import LiveJob, live_job, stalling, training

import rankmesh

RANKS = 16
SPEC = {"mesh": {"tp": 4}, "runtime": {"device": "cpu"}}


def times_to_name_a_sleeper() -> Iterator[float]:
    """Yields the seconds from when a rank falls asleep until the command has named it."""
    for sleeper in (0, 7, 15):
        with live_job(RANKS, stalling(sleeper), SPEC) as job:
            job.wait_for_step(3)
            start = time.monotonic()
            report = job.report()
            yield time.monotonic() - start
            if report["verdict"]["culprits"] != [sleeper] or "load_batch" not in report["summary"]:
                raise RuntimeError(report["summary"])


def right_answers(runs: int, late: float) -> int:
    """Counts the jobs, out of `runs`, in which the command names exactly the right stragglers.

    One random rank is `late` by that many seconds in each step. If that is 0, nobody may be named.
    """
    right = 0
    for _ in range(runs):
        culprits = {random.randrange(RANKS): late} if late else {}
        with live_job(RANKS, training(culprits, 0.03 - late), SPEC) as job:
            job.wait_for_step(40)
            report = job.report()
        named = [straggler["rank"] for straggler in report["stragglers"]]
        right += named == list(culprits) and report["verdict"] is None
    return right


def step_times_beside_watch() -> dict[str, list[float]]:
    """Times a step that keeps every core busy, with and without `--watch`, in turns of 3 s."""

    def step(pgs: rankmesh.ProcessGroupCollection, number: int) -> None:
        weights = torch.ones(512, 512)
        weights @ weights
        training(work=0)(pgs, number)

    samples: dict[str, list[float]] = {"watched": [], "alone": []}
    with live_job(RANKS, step, SPEC) as job:
        command = ["rankmesh", "status", job.address, "--watch"]
        watch = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        try:
            time.sleep(3)
            for name in ["watched", "alone", "alone", "watched"] * 2:
                watch.send_signal(signal.SIGCONT if name == "watched" else signal.SIGSTOP)
                start, first = time.monotonic(), job.steps[0]
                job.wait_for_step(first + 10)
                time.sleep(3 - (time.monotonic() - start))
                job.wait_for_step(last := job.steps[0])
                samples[name].append((time.monotonic() - start) / (last + 1 - first))
            if watch.poll() is not None:
                raise RuntimeError("--watch has ended")
        finally:
            watch.kill()
            watch.wait()
    return samples


def times_to_refuse() -> Iterator[float]:
    """Yields the seconds that the command takes to fail, in three cases.

    They are a wrong secret, a port whose program never answers, and a closed port.
    """

    def time_of(job: LiveJob) -> float:
        start = time.monotonic()
        if job.ask(RANKMESH_SECRET="wrong").returncode != 1:
            raise RuntimeError(f"{job.address} was not refused")
        return time.monotonic() - start

    with live_job(2, training(), {"runtime": {"device": "cpu"}}, RANKMESH_SECRET="right") as job:
        yield time_of(job)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        yield time_of(nobody := LiveJob(f"127.0.0.1:{mute.getsockname()[1]}", [], []))
    yield time_of(nobody)
