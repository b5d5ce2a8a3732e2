import operator
import os
import threading
import time

import pytest
import torch
from gpu_ranks import SIMULATED, ledger
from support import counts_nccl, full, nccl_of, needs_torch, on_mesh
from test_frameworks import new_model
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import rankmesh

can_offload = pytest.mark.skipif(
    not SIMULATED and torch.cuda.nccl.version() < (2, 29, 7), reason="this NCCL cannot suspend"
)


@pytest.fixture(params=[False, pytest.param(True, marks=can_offload)], ids=["destroy", "offload"])
def offload(request):
    return request.param


def use_groups(pgs):
    pgs.tp.all_reduce(x := full(1, 4))
    torch.distributed.all_reduce(x, group=pgs.dp.torch())
    pgs.tp.send(x, 1) if pgs.tp.rank() == 0 else pgs.tp.recv(x.zero_(), 0)
    assert pgs.world.ring_shift(x).tolist() == [4] * 4


def resources():
    time.sleep(0.1)
    used = [len(os.listdir(f"/proc/self/{kind}")) for kind in ("task", "fd")]
    return [*used, -torch.cuda.mem_get_info()[0] if SIMULATED else 0]


@counts_nccl
def test_every_communicator_is_freed_and_comes_back(offload):
    def body(pgs):
        use_groups(pgs)
        before, free = ledger(), torch.cuda.mem_get_info()[0]
        pgs.suspend(offload=offload)
        during, freed = ledger(), torch.cuda.mem_get_info()[0] - free
        pgs.resume()
        count = before["communicators"]
        assert count == 4
        assert during["suspended"] == during["communicators"] == (count if offload else 0)
        assert freed == count * (258 if offload else 512) << 20
        assert during["offloaded"] == (freed if offload else 0)
        assert (ledger()["communicators"], ledger()["suspended"]) == (count, 0)
        use_groups(pgs)
        assert ledger()["communicators"] == count

    on_mesh(4, body, tp=2)


def test_a_hundred_cycles_leave_memory_threads_and_descriptors_flat(offload):
    def body(pgs):
        def cycles(count):
            for _ in range(count):
                use_groups(pgs)
                pgs.suspend(offload=offload)
                pgs.resume()
            return resources()

        gather = pgs.world.cpu().all_gather_object
        gather("its shadow is connected from here on")
        before, after = cycles(2), cycles(100 if SIMULATED else 3)
        # Calls are compared over one connection each way between two ranks, opened when needed.
        before[1] += 2 * (pgs.world_size() - 1)
        # A rank that has waited for long asks the job why, over connections that last a moment.
        give_up = time.monotonic() + 30
        while any(gather(any(map(operator.gt, after, before)))):
            assert time.monotonic() < give_up, (before, after)
            after = resources()

    on_mesh(4, body, tp=2)


def test_only_calls_on_the_gpu_are_refused(offload):
    def body(pgs):
        kept = nccl_of(pgs.dp.torch())
        pgs.dp.serve("double", lambda number: 2 * number)
        pending = pgs.dp.all_reduce_async(x := full(1, 1))
        pgs.suspend(offload=offload)
        pending.wait()
        late = pgs.new_group("late", [0, 1])
        for call in (pgs.dp.all_reduce, late.all_reduce, lambda y: kept.allreduce([y]).wait()):
            with pytest.raises(rankmesh.ArgumentError, match="suspended; call resume"):
                call(x)
        pgs.dp.cpu().all_reduce(y := torch.ones(1))
        assert pgs.dp.call(1 - pgs.rank(), "double", y.item()) == 4
        pgs.resume()
        kept.allreduce([x]).wait()
        late.all_reduce(x)
        return x.item()

    assert on_mesh(2, body) == [8, 8]


def test_a_split_keeps_its_options(offload):
    def body(pgs):
        options = torch.distributed.ProcessGroupNCCL.Options()
        options.config.max_ctas = 3
        part = torch.distributed.split_group(pgs.world.torch(), [[0, 1]], pg_options=options)
        part.allreduce([x := full(1, 1)]).wait()
        pgs.suspend(offload=offload)
        pgs.resume()
        part.allreduce([x]).wait()
        assert not SIMULATED or {made.get("maxCTAs") for made in ledger()["made"]} == {3}
        return nccl_of(part).options.config.max_ctas, x.item()

    assert on_mesh(2, body) == [(3, 4)] * 2


def test_a_graph_on_one_rank_stops_all_until_it_is_deleted(offload):
    def body(pgs):
        pgs.dp.all_reduce(x := full(1, 1))
        torch.cuda.synchronize()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            pgs.dp.all_reduce(x)
        if pgs.rank() == 0:
            graph.reset()
        with pytest.raises(rankmesh.ArgumentError, match=r"dp on rank 1 .* CUDA graph"):
            pgs.suspend(offload=offload)
        pgs.dp.all_reduce(x)
        if pgs.rank() == 1:
            graph.reset()
        pgs.suspend(offload=offload)
        return x.item()

    assert on_mesh(2, body) == [4, 4]


def test_a_rank_that_does_not_resume_is_named_and_a_regroup_ends_the_suspension(offload):
    def body(pgs):
        named = threading.Event()
        pgs.dp.serve("named", named.set)
        pgs.dp.all_reduce(x := full(1, 1))
        pgs.suspend(offload=offload)
        if pgs.rank() == 0:
            with pytest.raises(rankmesh.TimeoutError, match=r"rank 1 .* late"):
                pgs.resume()
            pgs.dp.call(1, "named")
        else:
            named.wait()
        pgs.regroup()
        pgs.dp.all_reduce(x)
        return x.item(), pgs.is_suspended()

    assert (
        on_mesh(2, body, runtime={"timeout": "10s" if not SIMULATED else "3s"}) == [(4, False)] * 2
    )


@pytest.mark.parametrize(
    "wrap",
    [
        lambda pgs: DistributedDataParallel(new_model(), process_group=pgs.dp.torch()),
        lambda pgs: fully_shard(new_model(), mesh=pgs.device_mesh("dp")),
    ],
    ids=["DDP", "FSDP2"],
)
def test_training_gives_the_same_losses(wrap, offload):
    def losses(pgs, suspends):
        model = wrap(pgs)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach=False)
        torch.manual_seed(pgs.rank())
        for _ in range(4):
            optimizer.zero_grad()
            (loss := model(torch.randn(4, 8).cuda()).square().mean()).backward()
            optimizer.step()
            if suspends:
                pgs.suspend(offload=offload)
                pgs.resume()
            yield loss.item()

    for without, along in on_mesh(2, lambda pgs: [list(losses(pgs, on)) for on in (False, True)]):
        assert along == without
        assert len(set(along)) == 4


def test_offloading_is_refused_where_nccl_cannot_do_it(monkeypatch):
    monkeypatch.setenv("NCCL_CUMEM_ENABLE", "0")

    def body(pgs):
        pgs.dp.all_reduce(x := full(1, 1))
        with pytest.raises(rankmesh.ArgumentError, match="cannot be offloaded"):
            pgs.suspend(offload=True)
        with pytest.raises(rankmesh.ArgumentError, match="rank 1 asks for `offload`, and rank 0"):
            pgs.suspend(offload=pgs.rank() == 1)
        pgs.dp.all_reduce(x)
        return x.item()

    assert on_mesh(2, body) == [4, 4]


@counts_nccl
@pytest.mark.parametrize("non_blocking", ["0", "1"])
def test_closing_while_offloaded_leaks_nothing(non_blocking, monkeypatch):
    monkeypatch.setenv("TORCH_NCCL_USE_COMM_NONBLOCKING", non_blocking)

    def body(pgs):
        for _ in range(2):
            pgs.resume()
            use_groups(pgs)
            pgs.suspend(offload=True)
            assert ledger()["suspended"] == 4
        pgs.close()
        torch.cuda.empty_cache()
        return ledger()["offloaded"], ledger()["memory"] >> 28

    assert on_mesh(4, body, tp=2) == [(0, 0)] * 4


@counts_nccl
def test_sharp_outlasts_the_variable_that_asked_for_it():
    def body(pgs):
        group = pgs.dp.torch()
        os.environ["NCCL_COLLNET_ENABLE"] = "1"
        torch.distributed.barrier(group)
        del os.environ["NCCL_COLLNET_ENABLE"]
        pgs.world.barrier()
        pgs.suspend()
        pgs.resume()
        pgs.regroup()
        pgs.dp.barrier()
        return [made.get("collnetEnable") for made in ledger()["made"]]

    assert on_mesh(2, body) == [[1, None, 1, None, 1]] * 2


@can_offload
@needs_torch("2.12", "the backend's suspend")
def test_a_frameworks_own_suspend_goes_through_the_group():
    def body(pgs):
        backend = nccl_of(pgs.dp.torch())
        pending = pgs.dp.all_reduce_async(x := full(1, 1))
        backend.suspend()
        assert pending.ready()
        assert backend.memory_stats()["suspended"] == 1
        with pytest.raises(rankmesh.ArgumentError, match="suspended"):
            pgs.dp.all_reduce(x)
        pgs.world.all_reduce(x)
        backend.resume()
        pgs.dp.all_reduce(x)
        return x.item()

    assert on_mesh(2, body) == [8, 8]
