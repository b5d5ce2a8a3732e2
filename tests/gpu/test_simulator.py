"""Stock torch.distributed passes on the simulated GPUs, and its usual mistakes fail on them."""

import ctypes
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed as dist
from gpu_ranks import RankFailedError, ledger, on_ranks
from support import cost, full, nccl_of, on_stock_torch

pytestmark = pytest.mark.simulated("tests the simulator")
ROUNDS = 40


def test_stock_collectives():
    def body(rank):
        for dtype in (torch.float32, torch.bfloat16, torch.int64):
            dist.all_reduce(x := full(rank + 1, 3, dtype=dtype))
            assert x.tolist() == [6] * 3
        dist.all_reduce(x := full(rank, 1), dist.ReduceOp.AVG)
        assert x.item() == pytest.approx(1)
        dist.reduce(x := full(rank, 1), 1, dist.ReduceOp.MAX)
        assert x.item() == (2 if rank == 1 else rank)
        dist.broadcast(x := full(rank, 300_000), 2)
        assert x.eq(2).all()
        dist.all_gather_into_tensor(x := full(-1, 3), full(rank, 1))
        assert x.tolist() == [0, 1, 2]
        dist.reduce_scatter_tensor(y := full(-1, 1), x)
        assert y.item() == 3 * rank
        dist.all_to_all_single(y := full(-1, 3), x + 10 * rank)
        assert y.tolist() == [rank, 10 + rank, 20 + rank]
        dist.all_gather_object(names := [None] * 3, f"rank {rank}")
        assert names == ["rank 0", "rank 1", "rank 2"]
        ring = [dist.P2POp(dist.isend, full(rank, 1), (rank + 1) % 3)]
        ring.append(dist.P2POp(dist.irecv, y := full(-1, 1), (rank - 1) % 3))
        dist.batch_isend_irecv(ring)[0].wait()
        assert y.item() == (rank - 1) % 3
        dist.barrier(dist.new_group([0, 1, 2]))

    on_stock_torch(3, body)


def test_operators_match_the_cpu():
    def body(_rank):
        def run(device):
            torch.manual_seed(0)
            layer = torch.nn.TransformerEncoderLayer(8, 2, 16, dropout=0).to(device)
            x = torch.randn(4, 2, 8).to(device)
            optimizer = torch.optim.AdamW(layer.parameters())
            layer(x).sin().sum().backward()
            optimizer.step()
            y = layer(x).detach()
            return [y, y[y > 0], y.argsort(), y.long() // full(2).long().to(device)]

        torch.testing.assert_close(run("cuda"), run("cpu"), check_device=False, atol=1e-3, rtol=0)
        state = torch.cuda.get_rng_state()
        first, second = torch.rand(5, device="cuda"), torch.rand(5, device="cuda")
        torch.cuda.set_rng_state(state)
        assert torch.rand(5, device="cuda").tolist() == first.tolist() != second.tolist()
        with pytest.raises(RuntimeError, match="same device"):
            full(1, 2) + torch.ones(2)

    on_ranks(1, body)


def wrong_rounds(one_round):
    def body(_rank):
        one_round()
        return sum(not one_round() for _ in range(ROUNDS))

    return sum(on_stock_torch(2, body))


@pytest.mark.parametrize("waits", [True, False])
def test_a_missing_stream_wait_fails(waits):
    def one_round():
        work = dist.all_reduce(x := full(1, 8), async_op=True)
        if waits:
            work.wait()
        result = x.clone()
        torch.cuda.synchronize()
        return result.eq(2).all().item()

    assert (wrong_rounds(one_round) == 0) == waits


@pytest.mark.parametrize("recorded", [True, False])
def test_a_buffer_reused_too_early_fails(recorded):
    def one_round():
        x, side = full(1, 8), torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            dist.all_gather_into_tensor(result := full(0, 16), x)
        if recorded:
            x.record_stream(side)
        del x
        full(7, 8)
        torch.cuda.synchronize()
        return result.eq(1).all().item()

    assert (wrong_rounds(one_round) == 0) == recorded


def init_to_outlive_peers():
    """By default, torch's watchdog waits a minute for dumps and then kills a rank whose peer aborts
    or exits before it does."""
    os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "0"
    os.environ["TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC"] = "1"
    dist.init_process_group("nccl")


def finishes(launch, groups=1):
    """Whether the kernels of `launch` end within two seconds. If not, an abort must end them."""

    def body(rank):
        init_to_outlive_peers()
        made = [dist.new_group() for _ in range(groups)]
        for group in made:
            dist.all_reduce(full(1, 1), group=group)
        for sender in (0, 1):
            (dist.send if rank == sender else dist.recv)(full(1, 1), 1 - rank, made[0])
        torch.cuda.synchronize()
        launch(rank, *made)
        deadline = time.monotonic() + 2
        while not (done := torch.cuda.current_stream().query()) and time.monotonic() < deadline:
            time.sleep(0.01)
        dist.barrier(dist.new_group(backend="gloo"))
        # All at once: an abort waits for its kernel, which may be queued behind another group's.
        with ThreadPoolExecutor(groups) as threads:
            list(threads.map(dist.ProcessGroup.abort, made))
        torch.cuda.synchronize()
        return done

    return on_ranks(2, body)


@pytest.mark.parametrize("same_order", [True, False])
def test_opposite_launch_orders_hang(same_order):
    def launch(rank, *groups):
        for group in groups if same_order or rank == 0 else reversed(groups):
            dist.all_reduce(full(1, 1), group=group)

    assert finishes(launch, groups=2) == [same_order] * 2


def test_different_collectives_hang_and_are_named(capfd):
    def launch(rank, group):
        dist.all_reduce(full(1, 1), group=group) if rank else dist.broadcast(full(1, 1), 0, group)

    assert finishes(launch) == [False, False]
    assert "is in all-reduce" in capfd.readouterr().err


def test_members_that_disagree_finish_with_wrong_values():
    def body(rank):
        dist.all_reduce(x := full(1, 4, dtype=(torch.bfloat16, torch.float16)[rank]))
        dist.all_reduce(y := full(1, 2 + rank))
        dist.all_reduce(z := full(1, 1), (dist.ReduceOp.SUM, dist.ReduceOp.MAX)[rank])
        return x[0].item() == 2, y[-1].item() == 2, z.item()

    assert on_stock_torch(2, body) == [(False, True, 2), (False, False, 1)]


def test_ungrouped_sends_block():
    def launch(rank, group):
        dist.send(full(1, 1), 1 - rank, group)
        dist.recv(full(1, 1), 1 - rank, group)

    assert finishes(launch) == [False, False]


def test_init_waits_for_all_members():
    def body(rank):
        dist.init_process_group("gloo")
        time.sleep(rank)
        called = time.monotonic()
        dist.new_group(backend="nccl", device_id=torch.device("cuda", rank))
        return called, time.monotonic()

    (_, first_returned), (last_called, _) = on_ranks(2, body)
    assert first_returned > last_called


def nccls_error(group):
    error, communicator = ctypes.c_int(), ctypes.c_void_p(nccl_of(group)._comm_ptr())
    ctypes.CDLL(None).ncclCommGetAsyncError(communicator, ctypes.byref(error))
    return error.value


@pytest.mark.parametrize("hosts", [1, 2])
def test_a_dead_peer_gives_an_error_only_between_hosts(hosts):
    def body(rank):
        os.environ["NCCL_HOSTID"] = str(rank % hosts)
        init_to_outlive_peers()
        dist.barrier()
        if rank == 1:
            os._exit(0)
        dist.all_reduce(full(1, 1), async_op=True).wait()
        deadline = time.monotonic() + (1 if hosts == 1 else 60)
        while not nccls_error(dist.group.WORLD) and time.monotonic() < deadline:
            time.sleep(0.01)
        return nccls_error(dist.group.WORLD) != 0, torch.cuda.current_stream().query()

    assert on_ranks(2, body, victims=[1]) == [(hosts == 2, False)]


def test_a_communicator_costs_memory_and_its_use_is_counted():
    def body(_rank):
        x = full(1, 100)
        free = torch.cuda.mem_get_info()[0]
        dist.init_process_group("nccl")
        with cost() as used:
            dist.all_reduce(x)
            dist.broadcast(x, 0)
        taken = free - torch.cuda.mem_get_info()[0]
        dist.destroy_process_group()
        return used, taken, ledger()["contexts"]

    used = {"memory": 0, "communicators": 1, "launches": 2, "calls": 2, "bytes": 800}
    assert on_ranks(2, body) == [(used, 512 << 20, 1)] * 2


def test_connecting_can_run_out_of_memory(monkeypatch):
    monkeypatch.setenv("SIMGPU_MEMORY_MIB", "100")

    def body(_rank):
        with pytest.raises(RuntimeError, match="unhandled cuda error"):
            dist.init_process_group("nccl", device_id=torch.device("cuda", 0))
        last_warning = ctypes.CDLL(None).ncclGetLastError
        last_warning.restype = ctypes.c_char_p
        assert b"out of memory" in last_warning(None)

    on_ranks(1, body)


def test_two_ranks_cannot_share_a_gpu():
    def body(_rank):
        with pytest.raises(RuntimeError, match="invalid usage"):
            dist.init_process_group("nccl", device_id=torch.device("cuda", 0))

    on_ranks(2, body)


def test_a_kernel_can_hang_or_assert():
    def body(_rank):
        torch.cuda._sleep(int(1e12))
        assert not torch.cuda.current_stream().query()
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            full(0, 2)[torch.tensor([9], device="cuda")]
        for _ in range(2):
            with pytest.raises(RuntimeError, match="device-side assert"):
                stream.synchronize()

    on_ranks(1, body)


def test_a_graph_replays_and_a_wait_during_capture_fails():
    def body(_rank):
        x, graph = full(1, 2), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            x += 1
        graph.replay()
        graph.replay()
        assert x.tolist() == [3, 3]
        with pytest.raises(RuntimeError, match="captur"), torch.cuda.graph(torch.cuda.CUDAGraph()):
            x.sum().item()

    on_ranks(1, body)


def test_a_real_kernel_aborts_loudly(capfd):
    with pytest.raises(RankFailedError, match="status -6"):
        on_ranks(1, lambda _rank: ctypes.CDLL(None).cudaLaunchKernel(None))
    assert "a real kernel was launched" in capfd.readouterr().err
