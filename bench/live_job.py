"""A job of forked ranks that keeps running, so that `rankmesh status` has something to ask."""

import contextlib
import dataclasses
import itertools
import json
import multiprocessing
import os
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from ports import reserved_port

import rankmesh

Step = Callable[[rankmesh.ProcessGroupCollection, int], object]


@dataclasses.dataclass
class LiveJob:
    address: str
    pids: list[int]
    steps: Any  # how many steps each rank has begun, in shared memory

    def wait_for_step(self, step: int) -> None:
        deadline = time.monotonic() + 60
        while min(self.steps) <= step:
            if time.monotonic() > deadline:
                raise TimeoutError(f"the ranks are at the steps {list(self.steps)}")
            time.sleep(0.01)

    def ask(self, *options: str, **variables: str) -> subprocess.CompletedProcess[str]:
        command = ["rankmesh", "status", self.address, *options]
        return subprocess.run(
            command, env=os.environ | variables, capture_output=True, text=True, timeout=60
        )

    def report(self) -> dict[str, Any]:
        result = self.ask("--json")
        if result.returncode != 0:
            raise RuntimeError(result.stderr)
        return dict(json.loads(result.stdout))


@contextlib.contextmanager
def live_job(
    ranks: int,
    step: Step,
    spec: Mapping[str, Any] = {},
    *,
    ranks_per_host: int = 1 << 24,
    **variables: str,
) -> Iterator[LiveJob]:
    """Starts a job whose ranks call `step(pgs, number)` in a loop, and kills it on exit.

    Rank 0 hosts the store. `variables` are added to each rank's environment.
    """
    reservation = contextlib.ExitStack()
    port = reservation.enter_context(reserved_port())
    context = multiprocessing.get_context("fork")
    steps = context.RawArray("q", ranks)

    def be_rank(rank: int) -> None:
        os.environ.update(
            RANK=str(rank),
            WORLD_SIZE=str(ranks),
            MASTER_ADDR="127.0.0.1",
            MASTER_PORT=str(port),
            NCCL_SOCKET_IFNAME="lo",
            NCCL_HOSTID=f"rank{rank}",
            **variables,
        )
        torch.set_num_threads(1)
        pgs = rankmesh.init(spec, host=f"node{rank // ranks_per_host}")
        for number in itertools.count():
            steps[rank] = number + 1
            step(pgs, number)

    processes = [context.Process(target=be_rank, args=(rank,)) for rank in range(ranks)]
    try:
        for process in processes:
            process.start()
        job = LiveJob(f"127.0.0.1:{port}", [process.pid or 0 for process in processes], steps)
        job.wait_for_step(0)
        yield job
    finally:
        reservation.close()
        started = [process for process in processes if process.pid]
        for process in started:
            process.kill()
        for process in started:
            process.join()


def training(late: Mapping[int, float] = {}, work: float = 0.01) -> Step:
    """Returns a step that sleeps for `work` seconds, and then all-reduces on tp and on dp.

    `late` maps ranks to the extra seconds that they sleep.
    """

    def step(pgs: rankmesh.ProcessGroupCollection, _number: int) -> None:
        time.sleep(work + late.get(pgs.rank(), 0))
        pgs.tp.all_reduce(torch.ones(256, device=pgs.device()))
        pgs.dp.all_reduce(total := torch.ones(256, device=pgs.device()))
        total.cpu()

    return step


def load_batch() -> None:
    time.sleep(600)


def stalling(rank: int, at_step: int = 3, how: Callable[[], object] = load_batch) -> Step:
    """Returns a training step in which `rank` first calls `how`, once it reaches `at_step`."""

    def step(pgs: rankmesh.ProcessGroupCollection, number: int) -> None:
        if (pgs.rank(), number) == (rank, at_step):
            how()
        training(work=0)(pgs, number)

    return step
