"""Measures the CPU time of each small NCCL call, through rankmesh and through stock torch.

The contenders are "torch" (torch.distributed on its own group), "torch()" (torch.distributed on a
rankmesh group) and "Group" (rankmesh's own methods). `instruction_counts` runs this file as a
program under callgrind.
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

# For each call, yields its "NAME/CONTENDER", its code, and the group that the code calls `g`.
Contenders = Callable[[rankmesh.ProcessGroupCollection], Iterator[tuple[str, str, object]]]

ELEMENTS = 256
COUNTED_CALLS = 200

# Each collective as a framework writes it, and as the equivalent call on a Group, with the same
# buffers. They are source text for timeit, because a wrapping function would add its own time.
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
# These cannot return until the members have checked that they all made the same calls.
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
    """Yields each call's name, its code for a torch group `g`, and its code for a Group `g`."""
    yield "send and receive", TORCH_BATCH, GROUP_BATCH
    for name, (function, method) in COLLECTIVES.items():
        yield name, f"{function} group=g)", f"g.{method}"
        start = method.replace("(", "_async(", 1)
        yield f"{name}, async", f"{function} group=g, async_op=True).wait()", f"g.{start}.wait()"


def variables(rank: int) -> dict[str, Any]:
    """Returns the globals of the statements.

    `x` and `y` hold one member's 1 KiB. `whole` has room for both members' data, and `parts` and
    `others` have the same room as lists of tensors.
    """
    x, y, *parts = (torch.zeros(ELEMENTS, device="cuda") for _ in range(6))
    return {
        "dist": dist,
        "Transfer": rankmesh.Transfer,
        # Prefer the newer names, which do the same but skip a deprecation warning.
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
    """Yields a timer for each "NAME/CONTENDER", and a function that waits until all is idle.

    That function waits for both ranks and their GPUs. Inside this context, simulated GPUs skip
    their work, so that only the host's code takes time.
    """
    dist.init_process_group("nccl")
    with rankmesh.init({"runtime": {"timeout": "30min"}}, device="cuda") as pgs:
        shared = variables(pgs.dp.rank())
        # timeit turns the garbage collector off, so the set-up turns it on again.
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
    """Returns the mean seconds that each call takes to return on rank 0, for each turn."""
    # On a real GPU, many calls in a row would fill its queue and block the host.
    repeats = 400 if SIMULATED else 10

    def measure(rank: int) -> dict[str, list[float]]:
        samples = defaultdict(list)
        with _connected_calls(contenders) as (calls, rest):
            for turn in range(1 + turns):
                for name, call in list(calls.items())[:: 1 if turn % 2 else -1]:
                    rest()
                    # Where possible, the ranks run one at a time, so that neither slows the other.
                    goes_second = SIMULATED and name.split("/")[0] not in WAITS and rank == 1
                    if goes_second:
                        rest()
                    samples[name].append(call.timeit(repeats) / repeats)
                    if not goes_second:
                        rest()
        # Drop the first turn, which fills the pools of CUDA events.
        return {name: times[1:] for name, times in samples.items()}

    return on_ranks(2, measure, limit=400)[0]


def comparing_times() -> dict[str, list[float]]:
    return host_times(31 if SIMULATED else 5, _beside_no_comparing)


def instruction_counts() -> dict[str, float]:
    """Counts each call's instructions on the calling thread. Needs valgrind and simulated GPUs."""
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
        if rank != 0:
            return
        for name, call in calls.items():
            call.timeit(10 * COUNTED_CALLS if name.startswith("send") else COUNTED_CALLS)
            time.sleep(0.2)  # Let the watchdog threads return the events to their pools.
            torch._C._valgrind_toggle()
            call.timeit(COUNTED_CALLS)
            torch._C._valgrind_toggle_and_dump_stats()
            print(name, flush=True)


if __name__ == "__main__":
    on_ranks(2, _be_counted, limit=1800)
