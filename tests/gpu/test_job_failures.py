"""A failure of GPU work is the whole job's. test_fault_suite.py tries many more cases."""

import os
import signal
import threading
import time

import pytest
import torch
from gpu_ranks import RankFailedError, ledger, on_ranks
from support import counts_nccl, full, on_mesh

import rankmesh

# No test may pass by running into it.
LONG = {"timeout": "10min"}


def connect_all(pgs):
    for group in (pgs.tp, pgs.dp):
        group.barrier()
    pgs.world.cpu().barrier()


def die():
    # Its part in the last barrier on the CPU must have arrived.
    time.sleep(0.3)
    os.kill(os.getpid(), signal.SIGKILL)


def wait_for_failure(pgs):
    while not pgs.has_failed():
        time.sleep(0.02)


WAITS = {
    "a barrier of one": lambda pgs: pgs.cp.barrier(),
    "a group that is connecting": lambda pgs: pgs.world.all_reduce(full(1, 1)),
    "a receive on the CPU": lambda pgs: pgs.world.cpu().recv(torch.zeros(1), pgs.rank() ^ 1),
    "a remote call": lambda pgs: pgs.world.call(pgs.rank() ^ 1, "sleep"),
    "commit_step": lambda pgs: pgs.commit_step(),
}


@pytest.mark.parametrize("wait", WAITS)
def test_a_death_is_thrown_to_every_rank_whatever_it_waits_in(wait):
    """Ranks 0 and 1 do not share the failed call with the dead rank, and nobody waits for it."""

    def body(pgs):
        over = threading.Event()
        pgs.world.serve("sleep", lambda: over.wait(60))
        connect_all(pgs)
        if pgs.rank() == 2:
            die()
        try:
            with pytest.raises(rankmesh.PeerError) as caught:  # noqa: PT012
                pgs.tp.all_reduce(full(1, 1))
                (WAITS[wait] if pgs.rank() < 2 else WAITS["a barrier of one"])(pgs)
                pgs.commit_step()
        finally:
            over.set()
        torch.cuda.synchronize()
        return caught.value.verdict.culprits

    assert on_mesh(4, body, runtime=LONG, victims=[2], tp=2) == [[2]] * 3


@pytest.mark.parametrize("blocked_in", [torch.Tensor.item, lambda _: torch.cuda.synchronize()])
def test_a_job_that_can_recover_releases_every_blocked_host(blocked_in):
    def body(pgs):
        def step():
            pgs.tp.all_reduce(x := full(1, 1))
            pgs.dp.all_reduce(x)
            blocked_in(x)
            pgs.commit_step()
            return x.item()

        if pgs.generation() == 0:
            step()
            if pgs.rank() == 2:
                die()
            with pytest.raises(rankmesh.PeerError):
                step()
            assert pgs.regroup().lost == [2]
        return step()

    assert on_mesh(5, body, runtime=LONG | {"spares": 1}, victims=[2], tp=2) == [4] * 4


def test_a_rank_of_such_a_job_is_not_ended_for_making_no_call():
    def body(pgs):
        connect_all(pgs)
        if pgs.rank() == 1:
            die()
        pgs.dp.all_reduce(x := full(1, 1))
        x.item()
        time.sleep(12)
        with pytest.raises(rankmesh.PeerError, match=r"rank 1 .* is dead"):
            pgs.commit_step()

    on_mesh(2, body, runtime=LONG | {"spares": 0}, victims=[1])


def test_a_host_behind_the_replay_of_a_graph_is_released_too():
    def body(pgs):
        connect_all(pgs)
        x = full(1, 1)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            pgs.dp.all_reduce(x)
        if pgs.rank() == 1:
            die()
        graph.replay()
        x.item()
        with pytest.raises(rankmesh.PeerError, match=r"CUDA graph.*\n.*rank 1 .* is dead"):
            pgs.commit_step()

    on_mesh(2, body, runtime=LONG | {"spares": 0}, victims=[1])


@pytest.mark.parametrize("leaver", [0, 1])
def test_a_rank_that_closes_without_coming_is_noticed(leaver):
    """Rank 0 hosts the store, and so its process stays."""

    def body(pgs):
        connect_all(pgs)
        if pgs.rank() == leaver:
            return None
        with pytest.raises(rankmesh.PeerError) as caught:
            pgs.dp.all_reduce_async(full(1, 1)).synchronize()
        return caught.value.verdict.cause, caught.value.verdict.culprits

    assert on_mesh(2, body, runtime=LONG)[1 - leaver] == ("left_early", [leaver])


def test_a_long_wait_is_no_failure_although_other_ranks_have_closed():
    def body(pgs):
        connect_all(pgs)
        if pgs.rank() >= 2:
            return None
        time.sleep(3 * pgs.rank())
        pgs.tp.all_reduce(x := full(1, 1))
        return x.item()

    assert on_mesh(4, body, tp=2) == [2, 2, None, None]


def test_closing_throws_a_failure_that_no_call_has():
    def body(pgs):
        connect_all(pgs)
        if pgs.rank() == 1:
            die()
        pgs.dp.all_reduce(full(1, 1))
        with pytest.raises(rankmesh.PeerError, match=r"rank 1 .* is dead"):
            pgs.close()
        pgs.close()

    on_mesh(2, body, runtime=LONG, victims=[1])


def test_a_program_that_exits_without_being_told_does_not_succeed(capfd):
    def body(rank):
        pgs = rankmesh.init({"runtime": LONG})
        connect_all(pgs)
        if rank == 1:
            die()
        pgs.dp.all_reduce(full(1, 1))
        pgs._job.close_at_exit()

    with pytest.raises(RankFailedError, match="status -6"):
        on_ranks(2, body, victims=[1])
    assert "without being told. Its results may be wrong." in capfd.readouterr().err


def test_an_abort_with_work_in_flight_stops_every_ranks_step():
    def body(pgs):
        connect_all(pgs)
        if pgs.rank() == 0:
            pgs.tp.all_reduce(full(1, 1))
            pgs.tp.abort()
        with pytest.raises(rankmesh.Error, match=r"rank 0 .* has aborted tp"):
            pgs.commit_step()

    on_mesh(4, body, runtime=LONG, tp=2)


def test_commit_step_throws_everywhere_if_one_rank_has_a_failed_group():
    def body(pgs):
        pgs.commit_step()
        if pgs.rank() == 1:
            pgs.tp.cpu().abort()
        with pytest.raises(rankmesh.PeerError, match="must not be applied") as caught:
            pgs.commit_step()
        return caught.value.verdict.culprits, pgs.has_failed()

    assert on_mesh(3, body) == [([1], True)] * 3


def test_commit_step_waits_for_calls_that_nobody_has_waited_for():
    def body(pgs):
        connect_all(pgs)
        if pgs.rank() == 1:
            torch.cuda._sleep(int(1e9))
        pending = pgs.dp.all_reduce_async(full(1, 1))
        pgs.commit_step()
        return pending.ready()

    assert on_mesh(2, body) == [True] * 2


@pytest.mark.parametrize("call", ["all_reduce", "commit_step"])
def test_a_rank_whose_gpu_is_stuck_before_the_call_is_named(call):
    def body(pgs):
        connect_all(pgs)
        torch.cuda._sleep(1)
        pgs.commit_step()
        pgs.set_timeout(3)
        if pgs.rank() == 1:
            torch.cuda._sleep(int(1.2e10))
        # A rank that came later than the others loses them before its own timeout.
        with pytest.raises(rankmesh.CommunicationError, match="GPU has not reached it") as caught:  # noqa: PT012
            if call == "all_reduce":
                pgs.dp.all_reduce_async(full(1, 4)).synchronize()
            pgs.commit_step()
        return caught.value.verdict.cause, caught.value.verdict.culprits

    assert on_mesh(3, body) == [("gpu_stuck", [1])] * 3


def cause_assert():
    full(0, 4)[torch.tensor([99], device="cuda")]


@pytest.mark.parametrize("then", ["calls", "sleeps", "raises"])
def test_a_rank_with_a_cuda_error_is_named_with_that_error(then):
    def body(pgs):
        x = full(1, 1)
        connect_all(pgs)
        if pgs.rank() == 1:
            cause_assert()
            if then == "raises":
                torch.cuda.synchronize()
            if then == "sleeps":
                wait_for_failure(pgs)
        kind = rankmesh.GpuError if pgs.rank() == 1 else rankmesh.PeerError
        with pytest.raises(kind, match="had a CUDA error: device-side assert") as caught:
            pgs.dp.all_reduce_async(x).synchronize()
        return caught.value.verdict.cause, caught.value.verdict.culprits

    victims = [1] if then == "raises" else []
    assert on_mesh(3, body, runtime=LONG, victims=victims) == [("gpu_error", [1])] * (
        3 - len(victims)
    )


@pytest.fixture
def small_gpus(monkeypatch):
    monkeypatch.setenv("SIMGPU_MEMORY_MIB", "700")


def take_free_memory():
    return torch.empty(torch.cuda.mem_get_info()[0] - (100 << 20), dtype=torch.uint8, device="cuda")


@pytest.mark.whole_gpu
@pytest.mark.usefixtures("small_gpus")
def test_a_group_connects_while_torchs_cache_holds_the_memory():
    def body(pgs):
        x = full(1, 4)
        pgs.world.cpu().barrier()
        if pgs.rank() == 0:
            take_free_memory()
        pgs.world.cpu().barrier()
        pgs.dp.all_reduce(x)
        return x.tolist()

    assert on_mesh(2, body) == [[2] * 4] * 2


@pytest.mark.simulated("needs a GPU for each rank")
@pytest.mark.usefixtures("small_gpus")
def test_a_rank_that_has_really_run_out_of_memory_is_named():
    def body(pgs):
        x, _held = full(1, 4), take_free_memory() if pgs.rank() == 1 else None
        kind = rankmesh.GpuError if pgs.rank() == 1 else rankmesh.PeerError
        with pytest.raises(kind, match=r"rank 1 \(dp 1\) ran out of GPU memory") as caught:
            pgs.dp.all_reduce(x)
        return caught.value.verdict.cause, caught.value.verdict.culprits

    assert on_mesh(3, body, runtime=LONG) == [("gpu_error", [1])] * 3


@counts_nccl
def test_a_rank_closes_and_frees_its_memory_while_another_aborts():
    def body(pgs):
        connect_all(pgs)
        if pgs.rank() == 1:
            pgs.abort()
        pgs.close()
        return ledger()["communicators"]

    assert on_mesh(4, body, runtime=LONG, tp=2) == [0] * 4
