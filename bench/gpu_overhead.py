"""Measures large GPU all-reduces, device memory, and how soon a rank's death is noticed."""

import contextlib
import multiprocessing
import os
import random
import signal
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist
from gpu_ranks import on_ranks

import rankmesh

LARGE_SIZES = {"1 MiB": 1 << 20, "32 MiB": 32 << 20}


def call_times(sizes: dict[str, int], *, turns: int = 15) -> dict[str, list[float]]:
    """Returns the seconds until the GPU has finished an all-reduce, by "SIZE/CONTENDER"."""
    calls = 4

    def seconds_of(call: Callable[[], object]) -> float:
        dist.barrier(device_ids=[torch.cuda.current_device()])
        start = time.perf_counter()
        for _ in range(calls):
            call()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls

    def measure(_rank: int) -> dict[str, list[float]]:
        samples = defaultdict(list)
        dist.init_process_group("nccl")
        with rankmesh.init(device="cuda") as pgs:
            for name, size in sizes.items():
                x = torch.zeros(size // 4, device="cuda")
                contenders: list[tuple[str, Callable[[], object]]] = [
                    ("torch", partial(dist.all_reduce, x, group=dist.group.WORLD)),
                    ("torch()", partial(dist.all_reduce, x, group=pgs.dp.torch())),
                    ("Group", partial(pgs.dp.all_reduce, x)),
                ]
                for _ in range(1 + turns):
                    for contender, call in contenders:
                        samples[f"{name}/{contender}"].append(seconds_of(call))
                    contenders.reverse()
        dist.destroy_process_group()
        # Drop the first turn, which connects the groups.
        return {name: times[1:] for name, times in samples.items()}

    return on_ranks(2, measure)[0]


def memory_after_start_up(contender: str) -> float:
    """Returns the device bytes per rank after an all-reduce on each group of pp 1, dp 2, tp 2."""
    ranks = 4

    def measure(_rank: int) -> float:
        x = torch.zeros(1, device="cuda")
        dist.init_process_group("cpu:gloo,cuda:nccl")

        def free_once_all_are_here() -> int:
            torch.cuda.synchronize()
            dist.all_reduce(torch.zeros(1))
            free = torch.cuda.mem_get_info()[0]
            dist.all_reduce(torch.zeros(1))
            return free

        before, names = free_once_all_are_here(), ("pp", "dp", "tp")
        if contender == "rankmesh":
            mesh = rankmesh.init(device="cuda", tp=2).device_mesh(*names)
        else:
            mesh = dist.init_device_mesh("cuda", (1, 2, 2), mesh_dim_names=names)
        for group in mesh.get_all_groups():
            dist.all_reduce(x, group=group)
        sharing_this_gpu = len(range(0, ranks, torch.cuda.device_count()))
        return (before - free_once_all_are_here()) / sharing_this_gpu

    return on_ranks(ranks, measure)[0]


def time_to_notice_a_death() -> float:
    """Returns the seconds from one rank's kill until the other, whose GPU waits, gets an error."""
    killed_at = multiprocessing.RawValue("d")

    def measure(rank: int) -> float:
        with rankmesh.init(device="cuda") as pgs:
            pgs.dp.barrier()
            if rank == 1:
                time.sleep(1 + random.random())
                killed_at.value = time.monotonic()
                os.kill(os.getpid(), signal.SIGKILL)
            with contextlib.suppress(rankmesh.PeerError):
                pgs.dp.barrier()
            return time.monotonic() - float(killed_at.value)

    return on_ranks(2, measure, victims=[1])[0]
