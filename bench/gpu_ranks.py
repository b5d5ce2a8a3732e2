"""Runs the ranks of GPU tests and benchmarks. They are forked, so torch is imported only once.

Import this before anything asks torch for a GPU, since CUDA does not survive a fork.
"""

import ctypes
import faulthandler
import json
import multiprocessing
import multiprocessing.connection
import os
import time
import traceback
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, TypeVar

import torch
from ports import reserved_port

os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"

Result = TypeVar("Result")

SIMULATED = hasattr(ctypes.CDLL(None), "simgpu_ledger")


class RankFailedError(Exception):
    pass


def ledger() -> dict[str, Any]:
    """Returns the simulator's counts of this process's communicators, calls and memory."""
    read = ctypes.CDLL(None).simgpu_ledger
    read.restype = ctypes.c_char_p
    of_nccl = ["communicators", "suspended", "offloaded", "launches", "calls", "bytes"]
    of_ipc = ["mappings", "mappings_made", "freed_while_mapped", "flag_waits", "flag_writes"]
    unused = dict.fromkeys([*of_nccl, *of_ipc, "kernels", "bytes_copied", "memory"], 0)
    return unused | {"made": []} | dict(json.loads(read()))


def on_ranks(
    count: int,
    body: Callable[[int], Result],
    *,
    victims: Collection[int] = (),
    limit: float = 120,
    gpus: int | None = None,
) -> list[Result]:
    """Calls `body(rank)` in `count` processes, and returns the results in rank order.

    The `victims` may die or freeze, and their results are left out. Raises RankFailedError if any
    other rank fails, or has not finished after `limit` seconds. With `gpus`, the ranks share that
    many GPUs by CUDA IPC. Otherwise they use NCCL, even if the host has too few GPUs.
    """
    with reserved_port() as port:
        return _on_ranks(count, partial(_be_rank, count, port, gpus, body), victims, limit)


def _on_ranks(
    count: int, be_rank: Callable[[int, Any], None], victims: Collection[int], limit: float
) -> list[Any]:
    context = multiprocessing.get_context("fork")
    processes, waiting, results = [], {}, {}
    try:
        for rank in range(count):
            reader, writer = context.Pipe(duplex=False)
            process = context.Process(target=be_rank, args=(rank, writer))
            process.start()
            processes.append(process)
            writer.close()
            if rank not in victims:
                waiting[reader] = rank
        deadline = time.monotonic() + limit
        while waiting:
            ready = multiprocessing.connection.wait(waiting, deadline - time.monotonic())
            if not ready:
                raise RankFailedError(f"ranks {sorted(waiting.values())} hung")
            reader = next(reader for reader in waiting if reader in ready)
            rank = waiting.pop(reader)
            try:
                failure, results[rank] = reader.recv()
            except EOFError:
                processes[rank].join()
                failure = f"it ended with status {processes[rank].exitcode}"
            if failure:
                raise RankFailedError(f"rank {rank} failed: {failure}")
        return [results[rank] for rank in sorted(results)]
    finally:
        for process in processes:
            process.kill()
            process.join()


def _be_rank(
    count: int, port: int, shared: int | None, body: Callable[[int], object], rank: int, out: Any
) -> None:
    faulthandler.enable(2)
    if shared is not None:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(shared)))
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(visible.split(",")[:shared])
    gpus = torch.cuda.device_count()
    os.environ |= {
        "RANK": str(rank),
        "LOCAL_RANK": str(rank),
        "WORLD_SIZE": str(count),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_IB_DISABLE": "1",
    }
    if shared is None and 0 < gpus < count:
        # NCCL refuses two ranks on one GPU unless it believes them to be on different hosts.
        os.environ["NCCL_HOSTID"] = f"rank{rank}"
        os.environ.setdefault("RANKMESH_IPC", "0")
    try:
        if gpus:
            torch.cuda.set_device(rank % gpus)
        out.send((None, body(rank)))
    except BaseException:
        out.send((traceback.format_exc(), None))
