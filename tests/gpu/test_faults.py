"""Peers that freeze or die. tests/nccl/faults_test.cc has more."""

import datetime
import os
import signal
import threading
import time

import pytest
import torch
import torch.distributed as dist
from gpu_ranks import RankFailedError
from support import full, nccl_of, on_mesh
from torch._C import _distributed_c10d as c10d

import rankmesh


@pytest.fixture(autouse=True)
def impatient_libtorch(monkeypatch):
    """If libtorch's watchdog saw a failure, it would end the process at once."""
    monkeypatch.setenv("TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC", "1")


def with_peer_that_gets(fate, body):
    def run(pgs):
        for group in (pgs.dp, pgs.world, pgs.dp_cp):
            group.barrier()
        pgs.world.cpu().barrier()
        if pgs.rank() == 1:
            time.sleep(0.2)
            os.kill(os.getpid(), fate)
        time.sleep(0.4)
        pgs.set_timeout(2)
        return body(pgs)

    return on_mesh(2, run, victims=[1])


def test_a_handled_timeout_does_not_end_the_process():
    def body(pgs):
        work = dist.all_reduce(full(1, 1), group=pgs.dp.torch(), async_op=True)
        with pytest.raises(rankmesh.TimeoutError, match="rank 1"):
            work.wait(datetime.timedelta(seconds=1))
        assert nccl_of(pgs.dp.torch()).get_error() == c10d.ErrorType.TIMEOUT
        time.sleep(13)
        return full(1, 3).sum().item()

    assert with_peer_that_gets(signal.SIGSTOP, body) == [3]


def test_a_call_that_has_finished_is_not_blamed_for_a_later_ones_loss():
    def body(pgs):
        first = pgs.dp.all_reduce_async(full(1, 1))
        torch.cuda.synchronize()
        assert pgs.dp.trace()[-1]["state"] == "completed"
        pgs.world.cpu().barrier()
        if pgs.rank() == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        second = pgs.dp.all_reduce_async(full(1, 1))

        def wait_for_both():
            while not second.ready():
                first.synchronize()
            second.synchronize()

        with pytest.raises(rankmesh.CommunicationError) as caught:
            wait_for_both()
        return caught.value.verdict.culprits

    assert on_mesh(2, body, victims=[1]) == [[1]]


def test_a_handled_death_does_not_end_the_process():
    def body(pgs):
        pending = pgs.dp.all_reduce_async(full(1, 1))
        time.sleep(1)
        with pytest.raises(rankmesh.CommunicationError) as caught:
            pending.synchronize()
        time.sleep(1)
        return caught.value.verdict.culprits, full(1, 3).sum().item()

    assert with_peer_that_gets(signal.SIGKILL, body) == [([1], 3)]


@pytest.mark.parametrize("fate", [signal.SIGSTOP, signal.SIGKILL])
def test_a_host_that_is_stuck_behind_a_failure_is_ended(fate, capfd):
    def body(pgs):
        pgs.dp.all_reduce(x := full(1, 1))
        return x.item()

    start = time.monotonic()
    with pytest.raises(RankFailedError, match="status -6"):
        with_peer_that_gets(fate, body)
    assert 10 < time.monotonic() - start < 60
    assert "Ending the process: the GPU work below failed 10s ago" in capfd.readouterr().err


def test_the_user_may_choose_to_release_the_kernel_instead(monkeypatch):
    monkeypatch.setenv("TORCH_NCCL_ASYNC_ERROR_HANDLING", "2")

    def body(pgs):
        work = dist.all_reduce(full(1, 1), group=pgs.dp.torch(), async_op=True)
        assert work.get_future_result().wait() == c10d.WorkResult.TIMEOUT.value
        torch.cuda.synchronize()
        with pytest.raises(rankmesh.TimeoutError):
            pgs.dp.barrier()

    with_peer_that_gets(signal.SIGSTOP, body)


def test_a_launch_that_blocks_throws_by_itself_since_the_kernels_are_then_released():
    def body(pgs):
        # NCCL connects the pairs of an all-to-all inside its first launch.
        with pytest.raises(rankmesh.TimeoutError):
            pgs.dp.all_to_all_async(full(1, 2))

    with_peer_that_gets(signal.SIGSTOP, body)


def test_an_abort_releases_kernels_that_are_queued_behind_one_another():
    def body(pgs):
        pgs.set_timeout(600)
        for group in (pgs.world, pgs.dp_cp, pgs.dp):
            group.all_reduce(full(1, 1))
        start = time.monotonic()
        pgs.abort()
        torch.cuda.synchronize()
        return time.monotonic() - start

    assert with_peer_that_gets(signal.SIGSTOP, body)[0] < 4


@pytest.mark.parametrize("stage", ["init", "first launch"])
def test_an_abort_releases_a_rank_that_is_still_connecting(stage):
    def body(pgs):
        if stage == "first launch":
            pgs.dp.connect()
        pgs.world.cpu().barrier()
        if pgs.rank() == 1:
            if stage == "init":
                threading.Thread(target=pgs.dp.connect).start()
            time.sleep(0.5)
            os.kill(os.getpid(), signal.SIGSTOP)
        time.sleep(1)
        threading.Timer(1, lambda: (pgs.dp.set_timeout(700), pgs.dp.abort())).start()
        with pytest.raises(rankmesh.AbortedError):
            pgs.dp.all_reduce(full(1, 1))

    on_mesh(2, body, runtime={"timeout": "10min"}, victims=[1])
