"""The host's cost of each small call on NCCL, through rankmesh and through stock torch.

Run as a program under callgrind, it has each call's instructions counted.
"""

import contextlib
import ctypes
import gc
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from timeit import Timer
from typing import Any

import torch
import torch.distributed as dist
from gpu_ranks import SIMULATED, on_ranks

import rankmesh

# Gives each call's "NAME/CONTENDER", its code, and the group that is `g` there.
Contenders = Callable[[rankmesh.ProcessGroupCollection], Iterator[tuple[str, str, object]]]

ELEMENTS = 256
COUNTED_CALLS = 200

# For each collective: what a framework writes, and the same on a Group, into the same buffers. They
# are statements, because a function around each would be timed with it.
COLLECTIVES = {
    "all_reduce": ("dist.all_reduce(x,", "all_reduce(x)"),
    "reduce": ("dist.reduce(x, group_dst=0,", "reduce(x, 0)"),
    "broadcast": ("dist.broadcast(x, group_src=0,", "broadcast(x, 0)"),
    "all_gather": ("all_gather(whole, x,", "all_gather(x, out=whole)"),
    "all_gather, list": ("dist.all_gather(parts, x,", "all_gather_v(x, shapes=shapes, out=parts)"),
    "reduce_scatter": ("reduce_scatter(x, whole,", "reduce_scatter(whole, out=x)"),
    "reduce_scatter, list": ("dist.reduce_scatter(x, parts,", "reduce_scatter(whole, out=x)"),
    "gather": ("dist.gather(x, on_root, group_dst=0,", "gather(x, 0, shapes=shapes, out=on_root)"),
    "scatter": (
        "dist.scatter(x, on_root, group_src=0,",
        "scatter(on_root, 0, shapes=shapes, out=x)",
    ),
    "all_to_all": ("dist.all_to_all_single(y, x,", "all_to_all(x, out=y)"),
    "all_to_all, sizes": (
        "dist.all_to_all_single(y, x, half, half,",
        "all_to_all(x, half, half, out=y)",
    ),
    "all_to_all, list": (
        "dist.all_to_all(others, parts,",
        "all_to_all(parts, shapes=shapes, out=others)",
    ),
    "barrier": ("dist.barrier(device_ids=devices,", "barrier()"),
}
# What has to wait until the members have compared their calls.
WAITS = {
    "all_reduce and synchronize": "g.all_reduce_async(x).synchronize()",
    "all_reduce and barrier": "g.all_reduce(x); g.barrier()",
}
TORCH_BATCH = """
send = dist.P2POp(dist.isend, x, group=g, group_peer=peer)
recv = dist.P2POp(dist.irecv, y, group=g, group_peer=peer)
for work in dist.batch_isend_irecv([send, recv]):
    work.wait()
"""
GROUP_BATCH = """
transfers = [Transfer.send(x, peer), Transfer.recv(y, peer)]
g.exchange_async(transfers, links=False).wait()
"""


def statements() -> Iterator[tuple[str, str, str]]:
    """Each call's name, and its code for a torch group and for a Group, which are named `g`."""
    yield "send and receive", TORCH_BATCH, GROUP_BATCH
    for name, (function, method) in COLLECTIVES.items():
        yield name, f"{function} group=g)", f"g.{method}"
        start = method.replace("(", "_async(", 1)
        yield f"{name}, async", f"{function} group=g, async_op=True).wait()", f"g.{start}.wait()"


def variables(rank: int) -> dict[str, Any]:
    """What the statements use: a member's 1 KiB, and room for both, as one tensor and as a list."""
    x, y, *parts = (torch.zeros(ELEMENTS, device="cuda") for _ in range(6))
    return {
        "dist": dist,
        "Transfer": rankmesh.Transfer,
        # The newer names are the older ones without a deprecation warning.
        "all_gather": getattr(dist, "all_gather_single", dist.all_gather_into_tensor),
        "reduce_scatter": getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor),
        "x": x,
        "y": y,
        "whole": torch.zeros(2 * ELEMENTS, device="cuda"),
        "parts": parts[:2],
        "others": parts[2:],
        "on_root": parts[:2] if rank == 0 else [],
        "half": [ELEMENTS // 2] * 2,
        "shapes": [[ELEMENTS]] * 2,
        "peer": 1 - rank,
        "devices": [x.device.index],
    }


def _beside_torch(pgs: rankmesh.ProcessGroupCollection) -> Iterator[tuple[str, str, object]]:
    for name, on_torch, on_group in statements():
        yield f"{name}/torch", on_torch, dist.group.WORLD
        yield f"{name}/torch()", on_torch, pgs.dp.torch()
        yield f"{name}/Group", on_group, pgs.dp


def _beside_no_comparing(pgs: rankmesh.ProcessGroupCollection) -> Iterator[tuple[str, str, object]]:
    pgs.world._native._set_compares_calls(False)
    chosen = ("send and receive", "all_reduce", "all_to_all, sizes", "barrier")
    calls = {name: code for name, _, code in statements() if name in chosen}
    for name, code in (calls | WAITS).items():
        yield f"{name}/on", code, pgs.dp
        yield f"{name}/off", code, pgs.world


@contextlib.contextmanager
def _connected_calls(
    contenders: Contenders,
) -> Iterator[tuple[dict[str, Timer], Callable[[], None]]]:
    """Every call, by "NAME/CONTENDER", and what brings the two ranks and their GPUs to rest.

    Meanwhile simulated GPUs do nothing, so that only the host's code takes time.
    """
    dist.init_process_group("nccl")
    with rankmesh.init({"runtime": {"timeout": "30min"}}, device="cuda") as pgs:
        shared = variables(pgs.dp.rank())
        # timeit would turn the garbage collector off.
        calls = {
            name: Timer(code, gc.enable, globals=shared | {"g": group})
            for name, code, group in contenders(pgs)
        }

        def rest() -> None:
            torch.cuda.synchronize()
            pgs.dp.cpu().barrier()

        for call in calls.values():
            call.timeit(1)
            rest()
        if SIMULATED:
            ctypes.CDLL(None).simgpu_set_instant(True)
        yield calls, rest
        rest()
        if SIMULATED:
            ctypes.CDLL(None).simgpu_set_instant(False)
    dist.destroy_process_group()


def host_times(turns: int = 15, contenders: Contenders = _beside_torch) -> dict[str, list[float]]:
    """For each turn, the mean seconds until a call returns, on rank 0."""
    # A real GPU's queue must not fill up. Simulated ones have none.
    repeats = 400 if SIMULATED else 10

    def measure(rank: int) -> dict[str, list[float]]:
        samples = defaultdict(list)
        with _connected_calls(contenders) as (calls, rest):
            for turn in range(1 + turns):
                for name, call in list(calls.items())[:: 1 if turn % 2 else -1]:
                    rest()
                    # Where they can, the ranks take turns, so that neither slows the other.
                    goes_second = SIMULATED and name.split("/")[0] not in WAITS and rank == 1
                    if goes_second:
                        rest()
                    samples[name].append(call.timeit(repeats) / repeats)
                    if not goes_second:
                        rest()
        # The first turn fills the pools of events.
        return {name: times[1:] for name, times in samples.items()}

    return on_ranks(2, measure, limit=400)[0]


def comparing_times() -> dict[str, list[float]]:
    return host_times(31 if SIMULATED else 5, _beside_no_comparing)


def instruction_counts() -> dict[str, float]:
    """The instructions of a call on the calling thread, on simulated GPUs. It needs valgrind."""
    with tempfile.TemporaryDirectory() as folder:
        options = ["--collect-atstart=no", f"--callgrind-out-file={folder}/%p", "--quiet"]
        command = ["valgrind", "--tool=callgrind", *options, sys.executable, __file__]
        environment = os.environ | {"PYTHONHASHSEED": "0"}
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=environment)
        dumps = sorted(Path(folder).glob("*.*"), key=lambda path: int(path.suffix[1:]))
        totals = [re.findall(r"^totals: (\d+)", dump.read_text(), re.MULTILINE) for dump in dumps]
    names = output.stdout.decode().splitlines()
    return {name: int(total) / COUNTED_CALLS for name, (total,) in zip(names, totals, strict=True)}


def _be_counted(rank: int) -> None:
    with _connected_calls(_beside_torch) as (calls, _rest):
        for name, call in calls.items() if rank == 0 else ():
            call.timeit(10 * COUNTED_CALLS if name.startswith("send") else COUNTED_CALLS)
            time.sleep(0.2)  # for the watchdogs to give the events back
            torch._C._valgrind_toggle()
            call.timeit(COUNTED_CALLS)
            torch._C._valgrind_toggle_and_dump_stats()
            print(name, flush=True)


if __name__ == "__main__":
    on_ranks(2, _be_counted, limit=1800)
