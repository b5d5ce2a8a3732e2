"""On GPUs the host runs ahead, so lateness comes from the device's own timing."""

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
