"""On GPUs the host runs ahead, so lateness comes from the device's own timing."""

import contextlib
import time

import pytest
import torch
from live_job import live_job, stalling, training

SPEC = {"mesh": {"tp": 2}, "runtime": {"device": "cuda"}}


@pytest.mark.parametrize("late", [{}, {2: 0.05}])
def test_a_straggler_is_named_by_the_devices_timing(late):
    def step(pgs, number):
        training(late, 0.03)(pgs, number)
        assert pgs.device().type == "cuda"
        torch.cuda.synchronize()

    with live_job(4, step, SPEC) as job:
        job.wait_for_step(5)
        report = job.report()
    assert [(each["rank"], each["late_ms"]) for each in report["stragglers"]] == [
        (rank, pytest.approx(1000 * delay, abs=15)) for rank, delay in late.items()
    ]
    assert report["verdict"] is None
    assert report["ranks"][0]["groups"]["dp"]["waiting_s"] > 0


def test_a_sleeping_rank_is_named():
    with live_job(4, stalling(1), SPEC) as job:
        job.wait_for_step(3)
        report = job.report()
    assert report["verdict"]["culprits"] == [1]
    assert report["verdict"]["text"].endswith(" in load_batch")


@pytest.mark.parametrize(
    ("fault", "cause", "words"),
    [
        (lambda: torch.cuda._sleep(int(1e11)), "gpu_stuck", "its GPU has not reached it"),
        (
            lambda: torch.zeros(1).cuda()[torch.tensor([9]).cuda()],
            "gpu_error",
            "device-side assert",
        ),
    ],
    ids=["stuck", "error"],
)
def test_a_rank_with_a_faulty_gpu_is_named(fault, cause, words):
    def step(pgs, number):
        x = torch.ones(1, device="cuda")
        if (pgs.rank(), number) == (1, 2):
            fault()
        with contextlib.suppress(RuntimeError):
            pgs.world.all_reduce_async(x).synchronize()
        while pgs.has_failed():
            time.sleep(1)

    with live_job(4, step, SPEC) as job:
        job.wait_for_step(2)
        verdicts = (job.report()["verdict"] for _ in range(50))
        verdict = next(each for each in verdicts if each and each["cause"] != "late")
    assert (verdict["cause"], verdict["culprits"]) == (cause, [1])
    assert words in verdict["text"]
