"""Resharding between processes on one GPU, and what a run costs when it is repeated."""

import gc
import os
import signal
import threading
import time
from collections import OrderedDict

import pytest
import torch
from gpu_ranks import SIMULATED, ledger, on_ranks
from support import CUDA_COUNTS, NCCL_COUNTS, cost, full, on_mesh
from torch import nn

import rankmesh
from rankmesh import Shard, _weights

counts = pytest.mark.simulated("counts the work on the GPU")
MiB = 1 << 20
N = 512


@pytest.fixture(params=["mapped", "window"])
def route(request, monkeypatch):
    """Expandable segments cannot be exported, so their pieces pass through a window."""
    expandable = request.param == "window"
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", f"expandable_segments:{expandable}")
    return request.param


def from_0_to_1(pgs, weights, **options):
    return pgs.world.plan_reshard(*(({}, weights) if pgs.rank() else (weights, {})), **options)


def cost_of_a_later_run(move):
    for _ in range(2):
        move.run()
    with cost(NCCL_COUNTS + CUDA_COUNTS) as used:
        move.run()
    return used


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("gpus", [1, pytest.param(2, marks=pytest.mark.simulated("needs 2 GPUs"))])
def test_rows_become_columns_of_another_dtype_in_every_run(gpus):
    def body(pgs):
        at, whole = pgs.rank() * N // 4, torch.arange(N * N, device="cuda").view(N, N) % 1009
        rows, columns = full(0, N // 4, N), full(-1, N, N // 4, dtype=torch.half)
        move = pgs.world.plan_reshard(
            {"w": Shard(rows, (N, N), (at, 0))},
            {"w": Shard(columns, (N, N), (0, at))},
            buffer_bytes=64 << 10,
        )
        for step in range(4):
            rows.copy_(whole[at : at + N // 4] + step)
            move.run() if step % 2 else move.run_async().wait()
            rows.zero_()
            assert torch.equal(columns.long(), whole[:, at : at + N // 4] + step)

    on_mesh(4, body, gpus=gpus)


@counts
@pytest.mark.parametrize("tensors", [3, 300])
def test_an_update_is_one_fused_copy_whatever_the_number_of_tensors(tensors):
    def body(pgs):
        weights = {str(i): full(i * (1 - pgs.rank()), 256) for i in range(tensors)}
        used = cost_of_a_later_run(from_0_to_1(pgs, weights))
        assert [x[-1].item() for x in weights.values()] == list(range(tensors))
        names = "kernels", "bytes_copied", "flag_waits", "mappings_made", "calls", "memory"
        return [used[name] for name in names]

    # The two meet three times, and wait for each other and for the gate.
    assert on_mesh(2, body, gpus=1) == [[0, 0, 6, 0, 0, 0], [1, tensors * 1024, 6, 0, 0, 0]]


@counts
def test_strided_pieces_within_one_process_take_one_launch():
    def body(pgs):
        sources = {str(i): full(0, 4, 8).T for i in range(100)}
        targets = {name: full(-1, 8, 4) for name in sources}
        move = pgs.world.plan_reshard(sources, targets)
        assert cost_of_a_later_run(move)["kernels"] == 1
        for name, source in sources.items():
            source.fill_(int(name))
        move.run()
        assert [x.unique().item() for x in targets.values()] == list(range(100))

    on_mesh(1, body)


@counts
def test_a_window_keeps_to_the_cap_and_goes_with_its_plan(monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")

    def outside_torch():
        return ledger()["memory"] - torch.cuda.memory_reserved()

    def body(pgs):
        pgs.world.barrier()
        weights = {"w": full(1 - pgs.rank(), 4 * MiB)}
        before = outside_torch()
        move = from_0_to_1(pgs, weights, buffer_bytes=8 * MiB)
        assert cost_of_a_later_run(move)["bytes_copied"] == 16 * MiB
        assert outside_torch() - before in ((0,) if pgs.rank() else range(1, 4 * MiB + 1))
        pgs.world.cpu().barrier()
        del move
        gc.collect()
        assert outside_torch() == before

    on_mesh(2, body, gpus=1)


@counts
def test_colocated_jobs_take_replicas_from_their_own_gpu_and_cross_the_network_once():
    def body(rank):
        trains, gpu = rank < 2, rank % 2
        os.environ["NCCL_HOSTID"] = f"node{gpu}"
        with rankmesh.init(host=f"node{gpu}") as pgs:
            half = Shard(full(gpu + 1, N, N), (2 * N, N), (gpu * N, 0))
            weights = {"split": half if trains else full(0, 2 * N, N), "same": full(trains, N, N)}
            move = pgs.world.plan_reshard(*((weights, {}) if trains else ({}, weights)))
            used = cost_of_a_later_run(move)
            assert trains or weights["split"][::N, 0].tolist() == [1, 2]
            assert weights["same"].all()
            return used["bytes"]

    # NCCL counts what is sent and what is received.
    assert on_ranks(4, body, gpus=2) == [4 * N * N] * 4


def test_a_trainer_that_offloads_its_weights_frees_them():
    def mappings():
        return ledger()["mappings"] if SIMULATED else 0

    def body(pgs):
        model = nn.Linear(2048, 2048, bias=False).cuda()
        pgs.world.barrier()
        idle = mappings()
        move = from_0_to_1(pgs, model)
        for step in range(1, 4):
            nn.init.constant_(model.cuda().weight, step * (1 - pgs.rank()))
            move.run()
            assert model.weight.unique().tolist() == [step]
            assert mappings() == idle + (pgs.rank() if SIMULATED else 0)
            pgs.world.cpu().barrier()
            if pgs.rank() == 0:
                model.cpu()
                torch.cuda.empty_cache()
                assert torch.cuda.memory_reserved() < 16 * MiB
            pgs.world.cpu().barrier()
            deadline = time.monotonic() + 30
            while mappings() > idle:
                assert time.monotonic() < deadline
                time.sleep(0.01)
            pgs.world.cpu().barrier()

    on_mesh(2, body, gpus=1)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_either_side_that_is_lost_is_named(fate, victim):
    def body(pgs):
        move = from_0_to_1(pgs, {"w": full(1, N, N)}, buffer_bytes=256 << 10)
        move.run()
        if pgs.rank() == victim:
            threading.Timer(0.05, os.kill, (os.getpid(), fate)).start()
        with pytest.raises(rankmesh.CommunicationError, match="reshard") as caught:
            any(move.run(timeout=2) for _ in range(100_000))
        torch.cuda.synchronize()
        return caught.value.verdict.culprits

    assert on_mesh(2, body, victims=[victim], gpus=1) == [[victim]]


def test_jobs_that_were_launched_apart_share_a_gpu(port):
    def body(process):
        job, model = ("trainer", "server")[process], nn.Linear(5, 7).cuda()
        nn.init.constant_(model.weight, 3 * (1 - process))
        with rankmesh.join_jobs(
            f"127.0.0.1:{port}", ["server", "trainer"], job, rank=0, size=1
        ) as both:
            both.world.plan_reshard(*(({}, model) if process else (model, {}))).run()
            return both.world.backend_name(), model.weight.unique().tolist()

    assert on_ranks(2, body, gpus=1) == [("ipc", [3])] * 2


def new_parameter(model):
    model[0].weight = nn.Parameter(full(0, 4, 4))


def new_storage(model):
    model[0].weight.data = full(0, 4, 4)


def new_strides(model):
    model[0].weight.data = model[0].weight.data.T


def new_child(model):
    model[0] = nn.Linear(4, 4, bias=False).cuda()


def swapped_children(model):
    model[0], model[1] = model[1], model[0]


def new_buffer(model):
    model[1].register_buffer("extra", full(0, 4, 4))


@pytest.mark.parametrize(
    "given", [lambda model: model, lambda model: model.state_dict], ids=["module", "function"]
)
def test_weights_are_read_again_only_after_a_change(given, monkeypatch):
    reads = []
    read = _weights.WeightReader.read
    monkeypatch.setattr(_weights.WeightReader, "read", lambda self: reads.append(1) or read(self))

    def body(pgs):
        model = nn.Sequential(*(nn.Linear(4, 4, bias=False) for _ in range(2))).cuda()
        is_module = given(model) is model
        move = from_0_to_1(pgs, given(model))
        changes = [new_parameter, new_storage, new_strides, new_child]
        # Only a module may gain weights, or have them under other names.
        for step, change in enumerate(changes + [swapped_children, new_buffer] * is_module):
            change(model)
            for turn in range(4):
                values = torch.arange(16.0, device="cuda").view(4, 4) + 10 * step + turn
                for number, weight in enumerate(model.state_dict().values()):
                    weight.copy_((values + 100 * number) * (1 - pgs.rank()))
                reads.clear()
                move.run()
                for number, weight in enumerate(model.state_dict().values()):
                    assert torch.equal(weight, values + 100 * number), change.__name__
            assert not reads

    on_mesh(2, body, gpus=1)


def test_a_dict_that_goes_stale_is_refused_after_runs_that_reused_it():
    def body(pgs):
        model = nn.Linear(4, 4).cuda()
        move = from_0_to_1(pgs, OrderedDict(model.state_dict()))
        for _ in range(3):
            move.run()
        if pgs.rank() == 1:
            model.weight.data = full(0, 4, 4)
        for _ in range(2):
            with pytest.raises(rankmesh.MismatchError, match="has since been replaced"):
                move.run()

    on_mesh(2, body, gpus=1)


def test_a_copy_on_write_target_does_not_change_its_original():
    def body(pgs):
        original, targets = full(1, 8), {"w": full(0, 8)}
        move = pgs.world.plan_reshard({"w": full(2, 8)}, targets)
        for _ in range(3):
            targets["w"] = original._lazy_clone()
            move.run()
            assert (original[0].item(), targets["w"][0].item()) == (1, 2)

    on_mesh(1, body)
