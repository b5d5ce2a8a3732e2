"""What resharding does with streams and device memory. tests/contract has the moves themselves."""

import os
import signal
import threading

import pytest
import torch
import torch.distributed as dist
from gpu_ranks import SIMULATED, ledger, on_ranks
from support import cost, full, on_mesh
from torch import nn
from torch.distributed.fsdp import fully_shard

import rankmesh
from rankmesh import Shard

N = 1024


def rows_to_columns(group, rows, columns, **options):
    at, shape = group.rank() * N // group.size(), (N, N)
    return group.plan_reshard(
        {"w": Shard(rows, shape, (at, 0))}, {"w": Shard(columns, shape, (0, at))}, **options
    )


def test_extra_memory_keeps_to_the_cap_on_one_communicator():
    def body(pgs):
        rows, columns = full(pgs.rank(), N // 4, N), full(-1, N // 4, N, dtype=torch.half).T
        with cost() as used:
            rows_to_columns(pgs.world, rows, columns, buffer_bytes=256 << 10).run()
        assert [part.unique().item() for part in columns.cpu().chunk(4)] == [0, 1, 2, 3]
        return used

    for used in on_mesh(4, body):
        assert 0 < used["memory"] <= 256 << 10
        assert used.get("communicators", 1) == 1


def test_small_tensors_share_one_send_and_large_ones_need_no_buffer():
    def body(pgs):
        found = []
        for count, size in [(200, 16), (2, 1 << 18)]:
            tensors = {str(i): full(i * (1 - pgs.rank()), size) for i in range(count)}
            move = pgs.world.plan_reshard(*(({}, tensors) if pgs.rank() else (tensors, {})))
            with cost() as used:
                move.run()
            assert [x[-1].item() for x in tensors.values()] == list(range(count))
            found.append(used)
        return found

    for small, large in on_mesh(2, body):
        assert (small.get("calls", 1), large.get("calls", 2), large["memory"]) == (1, 2, 0)


def test_an_asynchronous_run_follows_the_stream_and_outlives_its_sources():
    def body(pgs):
        sources = {"w": Shard(full(0, N // 2, N), (N, N), (pgs.rank() * N // 2, 0))}
        columns = full(-1, N, N // 2)
        targets = {"w": Shard(columns, (N, N), (0, pgs.rank() * N // 2))}
        move = pgs.world.plan_reshard(sources, targets, buffer_bytes=1 << 20)
        torch.cuda.synchronize()
        for step in range(1, 20):
            with torch.cuda.stream(torch.cuda.Stream()):
                sources["w"] = Shard(full(step, N // 2, N), (N, N), sources["w"].offset)
                pending = move.run_async()
                sources["w"] = Shard(None, (N, N), sources["w"].offset)
                full(-5, N // 2, N)
            pending.wait()
            assert columns.unique().tolist() == [step]

    on_mesh(2, body)


def test_tensors_that_are_offloaded_are_followed_but_not_the_other_way():
    def body(pgs):
        rows, columns = full(7, N // 2, N), full(0, N, N // 2)
        on_device = rows_to_columns(pgs.world, rows, columns)
        rows.data = rows.data.cpu()
        on_device.run()
        assert columns.unique().tolist() == [7]

        columns.data = columns.data.cpu()
        on_host = rows_to_columns(pgs.world, rows, columns)
        rows.data = rows.data.cuda()
        with pytest.raises(rankmesh.MismatchError, match="on the CPU at planning"):
            on_host.run()

    on_mesh(2, body)


def test_sources_that_differ_are_refused_whether_on_the_device_or_the_host():
    def body(pgs):
        source = torch.arange(N * 70.0, device=("cuda", "cpu")[pgs.rank()])
        target = full(0, N * 70)
        move = pgs.world.plan_reshard({"w": source}, {"w": target})
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda.current_stream().wait_stream(torch.cuda.default_stream())
            source[5] += 1 - pgs.rank()
            with pytest.raises(rankmesh.MismatchError, match="differ there"):
                move.run_async()
            assert not target.any()
            source[5] -= 1 - pgs.rank()
            move.run()
            assert torch.equal(target.cpu(), source.cpu())

    on_mesh(2, body)


def test_a_module_is_followed_to_another_dtype_on_the_device():
    def body(pgs):
        model = nn.Linear(5, 7, bias=False).cuda()
        move = pgs.world.plan_reshard(*((model, {}), ({}, model))[pgs.rank()])
        for step, dtype in enumerate([torch.float32, torch.bfloat16, torch.float64], 1):
            nn.init.constant_(model.to(dtype).weight, step * (1 - pgs.rank()))
            move.run_async().wait()
            assert model.weight.float().unique().tolist() == [step]

    on_mesh(2, body)


def weights_and_their_bytes(device):
    """Of several dtypes and strides, small and large, and the memory of each."""
    weights, memories = {}, {}
    random = torch.Generator().manual_seed(0)
    for dtype in torch.uint8, torch.bfloat16, torch.float32, torch.complex128:
        for rows in 3, 701:
            for form, view in {
                "contiguous": lambda x: x,
                "transposed": lambda x: x.T,
                "unaligned": lambda x: x.view(-1)[1:],
            }.items():
                name = f"{dtype} {rows} {form}"
                memory = torch.randint(256, (rows, 99 * dtype.itemsize), generator=random)
                memories[name] = memory.to(torch.uint8).to(device)
                weights[name] = view(memories[name].view(dtype))
    return weights, memories


@pytest.mark.parametrize("second_device", ["cuda", "cpu"])
def test_check_replicas_sees_one_bit_in_each_tensor(second_device):
    def body(pgs):
        weights, memories = weights_and_their_bytes(("cuda", second_device)[pgs.rank()])
        pgs.check_replicas(weights)
        for row, bit in (1, 0), (-1, 7):
            for memory in memories.values() if pgs.rank() == 0 else ():
                memory[row, -1:] ^= 1 << bit
            with pytest.raises(rankmesh.MismatchError, match=f"of {len(weights)} tensors differ"):
                pgs.check_replicas(weights)
            for memory in memories.values() if pgs.rank() == 0 else ():
                memory[row, -1:] ^= 1 << bit
        pgs.check_replicas(weights)

    on_mesh(2, body)


def test_check_replicas_waits_for_the_device_once_and_needs_little_of_it(capfd):
    def body(pgs):
        weights, _ = weights_and_their_bytes("cuda")
        weights["large"] = full(1, 4 * N, 2 * N).T
        with cost() as used:
            pgs.check_replicas(weights)
        assert used["memory"] <= 13 << 20
        assert used.get("launches", 0) == 0

        torch.cuda.set_sync_debug_mode("warn")
        pgs.check_replicas(weights)
        torch.cuda.set_sync_debug_mode("default")

    on_mesh(2, body)
    assert capfd.readouterr().err.count("called a synchronizing CUDA operation") == 2


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_member_that_is_lost_among_the_rounds_is_named(fate):
    def body(pgs):
        rows, columns = full(1, N // 2, N), full(0, N, N // 2)
        move = rows_to_columns(pgs.world, rows, columns, buffer_bytes=16 << 10)
        move.run()
        if pgs.rank() == 1:
            threading.Timer(0.05, os.kill, (os.getpid(), fate)).start()
        with pytest.raises(rankmesh.CommunicationError, match="reshard") as caught:
            any(move.run(timeout=2) for _ in range(10_000))
        return caught.value.verdict.culprits

    assert on_mesh(2, body, victims=[1]) == [[1]]


def test_an_fsdp_job_on_stock_torch_fills_a_server_that_was_launched_apart(port):
    address = f"127.0.0.1:{port}"

    def body(process):
        trains, device = process < 2, torch.cuda.current_device()
        torch.manual_seed(trains)
        model, place = nn.Linear(5, 7).cuda(), {"rank": 0, "size": 1}
        if trains:
            dist.init_process_group("nccl", rank=process, world_size=2)
            model, place = fully_shard(model), {}
        job = "trainer" if trains else "server"
        with rankmesh.join_jobs(address, ["server", "trainer"], job, **place) as both:
            sides = (model, {}) if trains else ({}, model)
            both.world.plan_reshard(*sides).run()
        assert (torch.cuda.current_device(), dist.is_initialized()) == (device, trains)
        assert not SIMULATED or ledger()["contexts"] == 1
        return model(full(1, 5)).tolist()

    first, second, server = on_ranks(3, body)
    assert first == second == server
