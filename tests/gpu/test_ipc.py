"""Ranks that share a GPU. The contract suite and the fault suite run on such ranks too."""

import os
import signal
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from gpu_ranks import SIMULATED, ledger, on_ranks
from support import CUDA_COUNTS, NCCL_COUNTS, cost, full, nccl_of, on_mesh

import rankmesh

MiB = 1 << 20


def every_collective(group, count):
    """Checks values that differ in every element, with `count` of them in each member's share."""
    rank, size = group.rank(), group.size()
    base = torch.arange(size * count, device="cuda", dtype=torch.int32)
    shares = base.view(size, count)
    total = base * size + size * (size - 1) // 2

    x = base + rank
    group.all_reduce(x)
    assert torch.equal(x, total)
    assert torch.equal(group.reduce_scatter(base + rank), total.view(size, count)[rank])
    assert torch.equal(group.all_gather(shares[rank].clone()), base)
    x = base + rank
    group.broadcast(x, size - 1)
    assert torch.equal(x, base + size - 1)
    arrived = torch.empty_like(base)
    dist.all_to_all_single(arrived, base + rank, group=group.torch())
    senders = torch.arange(size, device="cuda", dtype=torch.int32)[:, None]
    assert torch.equal(arrived.view(size, count), shares[rank] + senders)


@pytest.fixture
def small_staging(monkeypatch):
    """Staging memory follows the size of the GPU, so here it takes many rounds to move a tensor."""
    monkeypatch.setenv("SIMGPU_MEMORY_MIB", "256")


@pytest.mark.parametrize("connections", ["8", "1"])
@pytest.mark.usefixtures("small_staging")
def test_tensors_that_are_larger_than_the_staging_memory(connections, monkeypatch):
    monkeypatch.setenv("CUDA_DEVICE_MAX_CONNECTIONS", connections)
    count = 400_003 if SIMULATED else 20_000_003

    def body(pgs):
        every_collective(pgs.world, count)
        group, rank = pgs.world.torch(), pgs.rank()
        sent, arrived = full(rank, count), full(-1, count)
        ring = [
            dist.P2POp(dist.irecv, arrived, group=group, group_peer=(rank - 1) % 3),
            dist.P2POp(dist.isend, sent, group=group, group_peer=(rank + 1) % 3),
        ]
        for work in dist.batch_isend_irecv(ring):
            work.wait()
        assert arrived.unique().tolist() == [(rank - 1) % 3]
        return pgs.world.backend_name()

    assert on_mesh(3, body, gpus=1) == ["ipc"] * 3


@pytest.mark.simulated("needs several GPUs")
@pytest.mark.parametrize(("ranks", "gpus"), [(3, 2), (7, 3)])
def test_members_may_be_spread_unevenly_over_gpus(ranks, gpus):
    on_mesh(ranks, lambda pgs: every_collective(pgs.world, 1001), gpus=gpus)


def test_a_group_may_span_nodes_whose_ranks_share_gpus():
    def body(rank):
        # One real GPU stands for both nodes' GPUs, so NCCL too must take them for two hosts.
        os.environ["NCCL_HOSTID"] = node = f"node{rank // 2}"
        with rankmesh.init({"mesh": {"tp": 2}}, host=node) as pgs:
            for group in pgs.world, pgs.tp, pgs.dp:
                every_collective(group, 1001)
            return [group.backend_name() for group in (pgs.world, pgs.tp, pgs.dp)]

    assert on_ranks(4, body, gpus=1) == [["ipc", "ipc", "nccl"]] * 4


def test_a_call_returns_before_its_peer_has_made_it():
    def body(pgs):
        pgs.world.barrier()
        x = full(1, MiB)
        if pgs.rank() == 1:
            pgs.world.cpu().barrier()
        pending = pgs.world.all_reduce_async(x)
        pending.wait()
        if pgs.rank() == 0:
            assert not pending.ready()
            pgs.world.cpu().barrier()
        return x.unique().tolist()

    assert on_mesh(2, body, gpus=1) == [[2], [2]]


def test_calls_on_different_streams_do_not_overwrite_each_others_staging():
    def body(pgs):
        streams, results = [torch.cuda.Stream() for _ in range(3)], []
        for step in range(30):
            with torch.cuda.stream(streams[step % 3]):
                results.append(x := full(step, 100))
                pgs.world.all_reduce(x)
        torch.cuda.synchronize()
        assert [x.unique().item() for x in results] == [3 * step for step in range(30)]

    on_mesh(3, body, gpus=1)


@pytest.mark.simulated("counts the work on the GPU")
def test_an_all_reduce_of_64_mib_on_8_ranks_takes_one_round():
    def body(pgs):
        pgs.world.barrier()
        x = full(1, 16 * MiB)
        torch.cuda.synchronize()
        with cost(NCCL_COUNTS + CUDA_COUNTS) as used:
            pgs.world.all_reduce(x)
            torch.cuda.synchronize()
        assert x[-1].item() == 8
        return [used[name] for name in ("kernels", "bytes_copied", "flag_waits", "calls", "memory")]

    # There is a copy and a sum, and a wait for each peer and for the gate.
    assert on_mesh(8, body, gpus=1) == [[2, 64 * MiB, 8, 0, 0]] * 8


def test_a_capture_is_refused_and_the_group_goes_on():
    def body(pgs):
        x = full(1, 4)
        pgs.world.all_reduce(x)
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            x.add_(1)
            with pytest.raises(ValueError, match=r"cannot capture.*share a GPU"):
                pgs.world.all_reduce(x)
        pgs.world.all_reduce(x)
        return x.tolist()

    assert on_mesh(2, body, gpus=1) == [[4] * 4] * 2


@pytest.mark.simulated("counts the GPU's memory")
@pytest.mark.parametrize("offload", [False, True])
def test_suspending_frees_the_staging_memory(offload):
    def held():
        return ledger()["memory"] - torch.cuda.memory_reserved(), ledger()["mappings"]

    def body(pgs):
        def use():
            every_collective(pgs.world, 5)
            (pgs.world.recv if pgs.rank() else pgs.world.send)(full(1, 1), 1 - pgs.rank())
            torch.cuda.synchronize()

        use()
        assert held() == ((0, 2) if pgs.rank() else (128 * MiB, 0))
        pgs.suspend(offload=offload)
        assert held() == (0, 0)
        pgs.resume()
        use()
        return ledger()["freed_while_mapped"]

    assert on_mesh(2, body, gpus=1) == [0, 0]


@pytest.mark.parametrize("victim", [0, 2])
@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lost_peer_is_named_and_its_waits_are_released(fate, victim):
    def body(pgs):
        pgs.world.barrier()
        pgs.world.cpu().barrier()
        if pgs.rank() == victim:
            time.sleep(0.2)
            os.kill(os.getpid(), fate)
        timeout = 2 if fate == signal.SIGSTOP else 600
        with pytest.raises(rankmesh.CommunicationError) as caught:
            pgs.world.all_reduce_async(full(1, 8), timeout=timeout).synchronize()
        torch.cuda.synchronize()
        return caught.value.verdict.culprits

    before = set(Path("/dev/shm").glob("rankmesh*"))
    assert on_mesh(3, body, victims=[victim], gpus=1) == [[victim]] * 2
    assert set(Path("/dev/shm").glob("rankmesh*")) <= before


def test_there_is_no_nccl_communicator_to_hand_out():
    def body(pgs):
        pgs.world.barrier()
        with pytest.raises(ValueError, match="members share a GPU"):
            nccl_of(pgs.world.torch())._comm_ptr()

    on_mesh(2, body, gpus=1)


def backend_after_a_call(pgs):
    for group in pgs.world, pgs.dp:
        group.barrier()
    return pgs.world.backend_name()


def test_the_spec_can_turn_it_off():
    def body(rank):
        os.environ["NCCL_HOSTID"] = f"rank{rank}"
        with rankmesh.init({"runtime": {"ipc": False}}) as pgs:
            return backend_after_a_call(pgs)

    assert on_ranks(2, body, gpus=1) == ["nccl"] * 2


@pytest.mark.simulated("takes IPC away")
def test_without_ipc_the_job_says_once_why_it_uses_nccl(monkeypatch, capfd):
    monkeypatch.setenv("SIMGPU_NO_IPC", "1")

    def body(rank):
        os.environ["NCCL_HOSTID"] = f"rank{rank}"
        with rankmesh.init() as pgs:
            return backend_after_a_call(pgs)

    assert on_ranks(2, body, gpus=1) == ["nccl"] * 2
    assert capfd.readouterr().err.count("cudaIpcGetMemHandle failed: operation not supported") == 1


@pytest.mark.simulated("takes IPC away")
@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("SIMGPU_NO_IPC", "1", "cudaIpcGetMemHandle failed"),
        ("RANKMESH_IPC", "0", "turned CUDA IPC off"),
    ],
)
def test_if_nccl_would_refuse_too_every_rank_gets_the_cause(variable, value, cause, monkeypatch):
    monkeypatch.setenv(variable, value)

    def body(pgs):
        with pytest.raises(rankmesh.Error, match=f"share a GPU.*{cause}.*NCCL_HOSTID"):
            pgs.world.barrier()

    on_mesh(2, body, gpus=1)


def test_a_program_that_asks_for_a_missing_gpu_is_told_its_choice():
    def body(_rank):
        rankmesh.install()
        with pytest.raises(rankmesh.SetupError, match=r"GPU 7.*only 1.*RANKMESH_SHARE_GPUS=1"):
            torch.cuda.set_device(7)

    on_ranks(1, body, gpus=1)


def test_every_way_to_name_a_gpu_wraps_around_if_the_user_says_so(monkeypatch, tmp_path):
    monkeypatch.setenv("RANKMESH_SHARE_GPUS", "1")

    def body(rank):
        rankmesh.install()
        index, x = rank + 6, torch.ones(2)
        torch.cuda.set_device(index)
        torch.accelerator.set_device_index(index)
        dist.init_process_group("nccl", device_id=torch.device("cuda", index))
        torch.save(x, saved := tmp_path / str(rank))
        with torch.cuda.device(index), torch.cuda.stream(torch.cuda.Stream(index)):
            made = [
                x.to(index),
                x.cuda(index),
                x.to(f"cuda:{index}", torch.half),
                x.to(device=torch.device(f"cuda:{index}")),
                torch.rand(2, device=index, generator=torch.Generator(f"cuda:{index}")),
                torch.load(saved, map_location=f"cuda:{index}"),
                torch.nn.Linear(2, 2).to(index).weight,
            ]
        torch.cuda.synchronize(index)
        assert {each.device for each in made} == {torch.device("cuda", index)}

        model = torch.nn.Linear(2, 1, bias=False).to(index)
        wrapped = torch.nn.parallel.DistributedDataParallel(model, device_ids=[index])
        wrapped(x.to(index) * rank).sum().backward()
        dist.barrier(device_ids=[index])
        dist.destroy_process_group()
        return model.weight.grad.tolist()

    assert on_ranks(2, body, gpus=1) == [[[0.5, 0.5]]] * 2
