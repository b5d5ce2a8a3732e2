"""How calls reach the GPU: on which stream, in how many launches, and with how many copies."""

import contextlib
import itertools
import time

import pytest
import torch
import torch.distributed as dist
from gpu_ranks import SIMULATED, ledger, on_ranks
from support import beside_stock_torch, cost, counts_nccl, full, nccl_of, on_mesh
from torch.distributed import _coalescing_manager as coalescing
from torch.utils._python_dispatch import TorchDispatchMode

import rankmesh

N = 1 << 16


def coalesced(call):
    def run(group, parts, wholes):
        with coalescing(group, async_ops=True) as manager:
            for part, whole in zip(parts, wholes, strict=True):
                call(group, part, whole)
        manager.wait()

    return run


def broadcasts(group, parts, _wholes):
    with coalescing(group, parts[0].device):
        for root, part in enumerate(parts):
            dist.broadcast(part, root, group, async_op=True)


CALLS = {
    "coalesced all_reduce": coalesced(lambda g, _, whole: dist.all_reduce(whole, group=g)),
    "coalesced all_gather": coalesced(lambda g, p, whole: dist.all_gather_into_tensor(whole, p, g)),
    "coalesced reduce_scatter": coalesced(
        lambda g, _, whole: dist.reduce_scatter_tensor(whole.chunk(2)[g.rank()], whole, group=g)
    ),
    "coalesced broadcast": broadcasts,
    "all_gather": lambda g, parts, wholes: dist.all_gather([*wholes[0].chunk(2)], parts[0], g),
    "reduce_scatter": lambda g, p, w: dist.reduce_scatter(p[0], [*w[0].chunk(2)], group=g),
    "all_to_all": lambda g, parts, wholes: dist.all_to_all([*wholes[0].chunk(2)], parts, g),
    "all_to_all_single": lambda g, _, wholes: dist.all_to_all_single(*wholes, group=g),
    "gather": lambda g, p, w: dist.gather(p[0], None if g.rank() else [*w[0].chunk(2)], 0, g),
    "scatter": lambda g, p, w: dist.scatter(p[0], None if g.rank() else [*w[0].chunk(2)], 0, g),
    "premultiplied": lambda g, parts, wholes: dist.reduce_scatter_tensor(
        parts[0], wholes[0], dist._make_nccl_premul_sum(0.5), g
    ),
    "barrier": lambda g, *_: dist.barrier(g),
}


def test_no_call_costs_more_than_on_stock_torch():
    def body(group):
        found = {}
        for name, call in CALLS.items():
            parts = [full(group.rank() + i, N) for i in (1, 3)]
            wholes = [torch.arange(2.0 * N, device="cuda") * (group.rank() + i) for i in (1, 3)]
            with cost() as used:
                call(group, parts, wholes)
            found[name] = used, [x.double().sum().item() for x in parts + wholes]
        return found

    for ours, stock in zip(*beside_stock_torch(2, body), strict=True):
        for name in CALLS:
            (our_cost, our_sums), (stock_cost, stock_sums) = ours[name], stock[name]
            assert our_sums == stock_sums, name
            assert all(our_cost[k] <= stock_cost[k] for k in stock_cost), (
                name,
                our_cost,
                stock_cost,
            )


def test_a_list_is_reduced_and_scattered_wherever_the_output_lies():
    ops, sizes = dist.ReduceOp, [2, 0, 3]
    outputs = {
        "apart": lambda shares, rank: torch.empty_like(shares[rank]),
        "its own share": lambda shares, rank: shares[rank],
        "another's share": lambda shares, rank: shares[2][: sizes[rank]],
        "strided": lambda shares, rank: shares[rank].repeat(2)[::2],
    }

    def body(pgs):
        rank = pgs.rank()
        for dtype, op, total in [
            (torch.float32, ops.SUM, 7),
            (torch.int16, ops.MAX, 4),
            (torch.int32, ops.BXOR, 7),
            (torch.float64, dist._make_nccl_premul_sum(2.0), 14),
        ]:
            for name, output_in in outputs.items():
                shares = [full(1 << rank + i, size).to(dtype) for i, size in enumerate(sizes)]
                out = output_in(shares, rank)
                dist.reduce_scatter(out, shares, op, pgs.dp.torch())
                assert out.tolist() == [total << rank] * sizes[rank], (dtype, name)
                assert name != "apart" or shares[2].tolist() == [4 << rank] * 3

    on_mesh(3, body)


def test_a_registered_backend_reduces_the_list_and_not_the_output():
    def make(store, rank, size, _timeout):
        return dist.ProcessGroupNCCL(store, rank, size, dist.ProcessGroupNCCL.Options())

    def body(rank):
        dist.Backend.register_backend("theirs", make, devices=["cuda"])
        with rankmesh.init({"runtime": {"backend": "theirs"}}, device="cuda") as pgs:
            shares, out = [full(1 + rank, 1), full(10 + rank, 1)], full(1000, 1)
            dist.reduce_scatter(out, shares, group=pgs.dp.torch())
            return out.item(), [share.item() for share in shares]

    assert on_ranks(2, body, limit=40) == [(3, [1, 10]), (21, [2, 11])]


def test_the_lists_of_an_all_to_all_may_overlap_in_any_order():
    def body(pgs):
        rank, sent = pgs.rank(), [(4, 6), (8, 10), (0, 2)]
        for received in itertools.permutations([(1, 3), (5, 7), (10, 12)]):
            memory = torch.arange(12.0, device="cuda") + 100 * rank
            outputs, inputs = ([memory[a:b] for a, b in each] for each in (received, sent))
            dist.all_to_all(outputs, inputs, pgs.dp.torch())
            expected = [[100 * peer + i for i in range(*sent[rank])] for peer in range(3)]
            assert [output.tolist() for output in outputs] == expected

    on_mesh(3, body)


def test_a_refusal_while_coalescing_leaves_nothing_open():
    def body(pgs):
        group, peer, x = pgs.dp.torch(), 1 - pgs.rank(), full(1, 1)
        batch = [dist.P2POp(dist.isend, x, peer, group)]
        batch.append(dist.P2POp(dist.irecv, x.expand(2), peer, group))
        with pytest.raises(rankmesh.ArgumentError, match="overlap"):
            dist.batch_isend_irecv(batch)
        with pytest.raises(rankmesh.ArgumentError, match="overlap"), coalescing(group, x.device):
            dist.broadcast(x.expand(2), peer, group)
        dist.all_reduce(x, group=group)
        dist.broadcast(y := full(pgs.rank(), 1), 1, group)
        assert (x.item(), y.item()) == (2, 1)

    on_mesh(2, body)


def test_a_block_that_the_program_leaves_sends_nothing_and_holds_up_no_group():
    def body(pgs):
        group, x = pgs.dp.torch(), full(pgs.rank(), 1)

        def leave_early():
            with coalescing(group, x.device):
                dist.broadcast(x, 0, group)
                raise KeyError

        with pytest.raises(KeyError):
            leave_early()
        pgs.dp.all_reduce(x)
        dist.all_reduce(x, group=pgs.world.torch())
        with coalescing(group, x.device):
            dist.broadcast(y := full(pgs.rank(), 1), 1, group)
        assert (x.item(), y.item()) == (2, 1)

    on_mesh(2, body)


@pytest.mark.parametrize("name", ["dp", "tp"])
def test_completed_means_that_the_result_is_there(name):
    def body(pgs):
        group, elsewhere = pgs[name].torch(), torch.cuda.Stream()
        for _ in range(20):
            out = full(0, group.size(), 2)[:, 0]
            work = dist.all_gather_into_tensor(out, full(1, 1), group, async_op=True)
            while not work.is_completed():
                time.sleep(0)
            with torch.cuda.stream(elsewhere):
                assert out.tolist() == [1] * group.size()

    on_mesh(2, body)


@counts_nccl
def test_a_blocking_call_runs_on_the_current_stream():
    def body(pgs):
        group, x = pgs.dp.torch(), full(1, 2, 2)[:, 0]
        torch.cuda.synchronize()
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            dist.all_reduce(x, group=group)
            streams = [ledger()["last_stream"]]
            pgs.dp.broadcast(x, 0)
            streams.append(ledger()["last_stream"])
            with coalescing(group):
                dist.all_reduce(x[:1], group=group)
                dist.all_reduce(x[1:], group=group)
            streams.append(ledger()["last_stream"])
            dist.all_reduce(x, group=group, async_op=True).wait()
            assert streams == [stream.cuda_stream] * 3
            assert ledger()["last_stream"] != stream.cuda_stream

    on_mesh(2, body)


def test_a_dropped_call_keeps_its_buffers_until_it_is_done():
    def body(pgs):
        pgs.dp.barrier()
        time.sleep(0.3 * pgs.rank())
        out = full(0, 2 * 64, 2)[:, 0]
        pgs.dp.all_gather_async(full(1, 64, 2)[:, 0], out=out)
        litter = [full(7, size) for size in (64, 128, 64, 128)]
        torch.cuda.synchronize()
        assert (out.unique().tolist(), torch.cat(litter).unique().tolist()) == ([1], [7])

    on_mesh(2, body)


def test_blocking_wait_blocks_the_host(monkeypatch):
    monkeypatch.setenv("TORCH_NCCL_BLOCKING_WAIT", "1")

    def body(pgs):
        pgs.dp.barrier()
        time.sleep(0.3 * pgs.rank())
        work = dist.all_reduce(full(1, 1), group=pgs.dp.torch(), async_op=True)
        work.wait()
        assert work.is_completed()

    on_mesh(2, body)


def test_a_live_graph_does_not_stall_closing():
    def body(pgs):
        group, x, graph = pgs.dp.torch(), full(1, 2, 2)[:, 0], torch.cuda.CUDAGraph()
        dist.barrier(group)
        with torch.cuda.graph(graph):
            dist.all_reduce(x, group=group)
            dist.all_reduce(x, group=group, async_op=True).wait()
        graph.replay()
        pgs.close()
        graph.replay()
        assert x.tolist() == [16, 16]
        assert nccl_of(group)._is_initialized()

    on_mesh(2, body, runtime={"timeout": "10min"})


def test_closing_ends_the_communicator_once_the_graph_is_gone():
    def body(pgs):
        x, graph = full(1, 1), torch.cuda.CUDAGraph()
        backend = nccl_of(pgs.dp.torch())
        pgs.dp.barrier()
        with torch.cuda.graph(graph):
            pgs.dp.all_reduce(x)
        graph.replay()
        assert x.item() == 2
        del graph
        pgs.close()
        assert not SIMULATED or ledger()["communicators"] == 0
        # The old class throws, and the new one has no communicator to hand out.
        with contextlib.suppress(dist.DistBackendError):
            assert backend._comm_ptr() == 0

    on_mesh(2, body)


def test_a_non_blocking_communicator_launches_before_the_call_returns(monkeypatch):
    monkeypatch.setenv("TORCH_NCCL_USE_COMM_NONBLOCKING", "1")

    def body(pgs):
        for _ in range(5):
            pgs.dp.all_reduce(x := full(1, 4))
            y = pgs.dp.all_to_all_async(x * (1 + pgs.rank())).wait()
            assert pgs.dp.ring_shift(y).tolist() == [2, 2, 4, 4]

    on_mesh(2, body)


def test_what_could_see_a_call_in_the_dispatcher_still_does():
    class Listening(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            seen.append(str(function))
            return function(*arguments, **keywords or {})

    def body(pgs):
        group, x = pgs.dp.torch(), full(1, 2)
        with Listening():
            dist.all_reduce(x, group=group)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as run:
            dist.broadcast(x, 0, group=group)
        return seen, "c10d::broadcast_" in [event.name for event in run.events()], x.tolist()

    seen = []
    assert on_mesh(2, body) == [(["c10d.allreduce_.default"], True, [2, 2])] * 2
