"""Jobs that lose a rank under `rankmesh run`, and as threads. tests/recovery has the protocol's."""

import re
import sys
import time
from pathlib import Path

import pytest
import torch

import rankmesh as package
from rankmesh.testing import Fault, run_ranks

EXAMPLES = Path(__file__).parents[2] / "examples"

SHRINKS = """
import os, torch, torch.distributed as dist, rankmesh
with rankmesh.init() as pgs:
    pgs.world.torch()
    dist.barrier()
    if pgs.rank() == 0:
        os.kill(os.getpid(), 9)
    try:
        dist.barrier()
    except RuntimeError:
        assert pgs.has_failed()
    smaller = pgs.shrink("dp")
    dist.all_reduce(x := torch.ones(1), group=smaller.dp.torch())
    print(dist.get_rank(), dist.get_world_size(), x.item(), smaller.last_change().previous_ranks)
"""

FREEZES = """
import os, signal, rankmesh
with rankmesh.init() as pgs:
    if pgs.generation() == 0:
        pgs.world.barrier()
        if pgs.rank() == 1:
            os.kill(os.getpid(), signal.SIGSTOP)
        try:
            pgs.world.barrier(timeout=1)
        except rankmesh.TimeoutError:
            pgs.regroup()
    pgs.world.barrier()
    print("alive", [rank["rank"] for rank in pgs.status()["ranks"]], pgs.launcher_rank())
    pgs.world.barrier()
"""


def test_the_example_ends_with_the_weights_of_an_undisturbed_run(rankmesh):
    def digests(*loss):
        command = ["recover.yaml", "--set=runtime.device=cpu", "--", sys.executable, "recover.py"]
        result = rankmesh("run", *command, *loss, cwd=EXAMPLES)
        assert result.returncode == 0, result.stderr
        assert ("the job goes on without it" in result.stderr) == bool(loss)
        return dict(re.findall(r"\[rank (\d)\] digest (\w+)", result.stdout))

    (expected,) = set(digests().values())
    assert digests("0", "5") == dict.fromkeys("1234", expected)


def test_commit_step_throws_on_all_ranks_if_one_has_a_failed_group():
    def body(pgs):
        pgs.commit_step()
        if pgs.rank() == 2:
            pgs.tp.abort()
        with pytest.raises(package.PeerError, match="must not be applied") as caught:
            pgs.commit_step()
        failed = pgs.has_failed()
        pgs.world.cpu().barrier()
        return caught.value.verdict.culprits, failed

    assert run_ranks({"world_size": 3}, body) == [([2], True)] * 3


def test_run_lets_a_job_shrink_and_torch_follows_the_new_numbers(rankmesh, spec):
    path = spec("{world_size: 6, mesh: {tp: 2}, runtime: {device: cpu, spares: 0}}")
    result = rankmesh("run", path, "--", sys.executable, "-c", SHRINKS)
    assert result.returncode == 0, result.stderr
    assert "ExcludedError: rank 1 (tp 1, dp 0) was left out" in result.stderr
    expected = [f"[rank {rank + 2}] {rank} 4 2.0 [2, 3, 4, 5]" for rank in range(4)]
    assert sorted(result.stdout.splitlines()) == expected


def test_run_ends_a_frozen_rank_once_the_job_has_finished_without_it(rankmesh, spec):
    path = spec("{world_size: 3, runtime: {device: cpu, spares: 2}}")
    result = rankmesh("run", path, "--", sys.executable, "-c", FREEZES)
    assert result.returncode == 0, result.stderr
    assert sorted(result.stdout.splitlines()) == [f"[rank {n}] alive [0, 1, 2] {n}" for n in "023"]


@pytest.mark.parametrize(
    "program",
    [
        "import os, rankmesh; os.environ['RANK'] == '1' and os._exit(7); rankmesh.init()",
        "import os, rankmesh; p = rankmesh.init(); p.rank() == 1 and os._exit(7); p.dp.barrier()",
    ],
    ids=["before the ranks meet", "with nobody to regroup"],
)
def test_spares_do_not_keep_a_failed_job_alive(rankmesh, spec, program):
    path = spec("{world_size: 2, runtime: {device: cpu, spares: 1}}")
    start = time.monotonic()
    result = rankmesh("run", path, "--", sys.executable, "-c", program)
    assert result.returncode == 7, result.stderr
    assert time.monotonic() - start < 60, "it waited for the timeout"


def test_a_spare_among_threads_gives_the_lost_ranks_result():
    def body(pgs):
        if pgs.generation() == 0:
            with pytest.raises(package.PeerError):
                pgs.dp.barrier()
            assert pgs.regroup() == package.Change(1, lost=[1], previous_ranks=[0, 1, 2])
        pgs.dp.all_reduce(x := torch.ones(1))
        return pgs.launcher_rank(), x.item()

    spec = {"world_size": 3, "runtime": {"spares": 2}}
    assert run_ranks(spec, body, faults=[Fault("die", 1)]) == [(0, 3), (3, 3), (2, 3)]


def test_threads_are_refused_a_regroup_and_then_shrink():
    def body(pgs):
        with pytest.raises(package.TimeoutError):
            pgs.suspend()
        with pytest.raises(package.RecoveryError, match="0 spare") as caught:
            pgs.regroup()
        assert caught.value.verdict.culprits == [1]
        smaller = pgs.shrink("dp")
        return smaller.dp.all_gather_object(pgs.rank())

    faults = [Fault("stall", 1, operation="suspend")]
    assert run_ranks({"world_size": 3}, body, faults=faults) == [[0, 2], None, [0, 2]]
