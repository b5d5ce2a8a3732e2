"""The host's cost of each small call on NCCL, through rankmesh and through stock torch.

Run as a program under callgrind, it has each call's instructions counted.
"""

import contextlib
import ctypes
import functools
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from gpu_ranks import SIMULATED, on_ranks

import rankmesh

Call = Callable[[], object]
ELEMENTS = 256
COUNTED_CALLS = 200


class Buffers:
    """A member's 1 KiB, and room for both members', as one tensor and as a list."""

    def __init__(self) -> None:
        self.x, self.y, *parts = (torch.zeros(ELEMENTS, device="cuda") for _ in range(6))
        self.list, self.other_list = parts[:2], parts[2:]
        self.whole = torch.zeros(2 * ELEMENTS, device="cuda")


def torch_calls(g: Any, b: Buffers) -> dict[str, Call]:
    """What a framework writes. The newer names are the older ones without a deprecation warning."""
    x, y, whole, parts, others = b.x, b.y, b.whole, b.list, b.other_list
    on_root = parts if g.rank() == 0 else None
    peer, half = 1 - g.rank(), [ELEMENTS // 2] * 2
    all_gather = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
    reduce_scatter = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)
    starts: dict[str, Callable[[bool], Any]] = {
        "all_reduce": lambda a: dist.all_reduce(x, group=g, async_op=a),
        "reduce": lambda a: dist.reduce(x, group_dst=0, group=g, async_op=a),
        "broadcast": lambda a: dist.broadcast(x, group_src=0, group=g, async_op=a),
        "all_gather": lambda a: all_gather(whole, x, group=g, async_op=a),
        "all_gather, list": lambda a: dist.all_gather(parts, x, group=g, async_op=a),
        "reduce_scatter": lambda a: reduce_scatter(x, whole, group=g, async_op=a),
        "gather": lambda a: dist.gather(x, on_root, group_dst=0, group=g, async_op=a),
        "scatter": lambda a: dist.scatter(x, on_root, group_src=0, group=g, async_op=a),
        "all_to_all": lambda a: dist.all_to_all_single(y, x, group=g, async_op=a),
        "all_to_all, sizes": lambda a: dist.all_to_all_single(y, x, half, half, g, a),
        "all_to_all, list": lambda a: dist.all_to_all(others, parts, group=g, async_op=a),
        "barrier": lambda a: dist.barrier(g, async_op=a, device_ids=[x.device.index]),
    }

    def batch() -> None:
        send = dist.P2POp(dist.isend, x, group=g, group_peer=peer)
        recv = dist.P2POp(dist.irecv, y, group=g, group_peer=peer)
        for work in dist.batch_isend_irecv([send, recv]):
            work.wait()

    calls: dict[str, Call] = {"send and receive": batch}
    for name, start in starts.items():
        calls[name] = functools.partial(start, False)
        calls[f"{name}, async"] = lambda start=start: start(True).wait()  # type: ignore[misc]
    return calls


def group_calls(g: rankmesh.Group, b: Buffers) -> dict[str, Call]:
    """The same calls, into the same buffers."""
    x, y, whole, parts, others = b.x, b.y, b.whole, b.list, b.other_list
    on_root = parts if g.rank() == 0 else []
    peer, half, shapes = 1 - g.rank(), [ELEMENTS // 2] * 2, [[ELEMENTS]] * 2
    methods: dict[str, tuple[str, Callable[[Any], Any]]] = {
        "all_reduce": ("all_reduce", lambda f: f(x)),
        "reduce": ("reduce", lambda f: f(x, 0)),
        "broadcast": ("broadcast", lambda f: f(x, 0)),
        "all_gather": ("all_gather", lambda f: f(x, out=whole)),
        "all_gather, list": ("all_gather_v", lambda f: f(x, shapes=shapes, out=parts)),
        "reduce_scatter": ("reduce_scatter", lambda f: f(whole, out=x)),
        "gather": ("gather", lambda f: f(x, 0, shapes=shapes, out=on_root)),
        "scatter": ("scatter", lambda f: f(on_root, 0, shapes=shapes, out=x)),
        "all_to_all": ("all_to_all", lambda f: f(x, out=y)),
        "all_to_all, sizes": ("all_to_all", lambda f: f(x, half, half, out=y)),
        "all_to_all, list": ("all_to_all", lambda f: f(parts, shapes=shapes, out=others)),
        "barrier": ("barrier", lambda f: f()),
    }

    def batch() -> None:
        transfers = [rankmesh.Transfer.send(x, peer), rankmesh.Transfer.recv(y, peer)]
        g.exchange_async(transfers, links=False).wait()

    calls: dict[str, Call] = {"send and receive": batch}
    for name, (method, call) in methods.items():
        start = getattr(g, f"{method}_async")
        calls[name] = functools.partial(call, getattr(g, method))
        calls[f"{name}, async"] = lambda call=call, start=start: call(start).wait()  # type: ignore[misc]
    return calls


@contextlib.contextmanager
def _connected_calls() -> Iterator[tuple[dict[str, Call], Call]]:
    """Every call, by "NAME/CONTENDER", and what brings the two ranks and their GPUs to rest.

    Meanwhile simulated GPUs do nothing, so that only the host's code takes time.
    """
    dist.init_process_group("nccl")
    with rankmesh.init({"runtime": {"timeout": "30min"}}, device="cuda") as pgs:
        buffers = Buffers()
        contenders = {
            "torch": torch_calls(dist.group.WORLD, buffers),
            "torch()": torch_calls(pgs.dp.torch(), buffers),
            "Group": group_calls(pgs.dp, buffers),
        }
        calls = {f"{n}/{c}": contenders[c][n] for n in contenders["torch"] for c in contenders}

        def rest() -> None:
            torch.cuda.synchronize()
            pgs.dp.cpu().barrier()

        for call in calls.values():
            call()
            rest()
        if SIMULATED:
            ctypes.CDLL(None).simgpu_set_instant(True)
        yield calls, rest
        rest()
        if SIMULATED:
            ctypes.CDLL(None).simgpu_set_instant(False)
    dist.destroy_process_group()


def host_times(turns: int = 15) -> dict[str, list[float]]:
    """For each turn, the mean seconds until a call returns, on rank 0."""
    # A real GPU's queue must not fill up. Simulated ones have none, and there one rank is enough.
    repeats = 400 if SIMULATED else 10

    def measure(rank: int) -> dict[str, list[float]]:
        samples = defaultdict(list)
        with _connected_calls() as (calls, rest):
            for turn in range(0 if SIMULATED and rank > 0 else 1 + turns):
                for name, call in list(calls.items())[:: 1 if turn % 2 else -1]:
                    if not SIMULATED:
                        rest()
                    start = time.perf_counter()
                    for _ in range(repeats):
                        call()
                    samples[name].append((time.perf_counter() - start) / repeats)
        # The first turn fills the pools of events.
        return {name: times[1:] for name, times in samples.items()}

    return on_ranks(2, measure, limit=400)[0]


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
    with _connected_calls() as (calls, _rest):
        for name, call in calls.items() if rank == 0 else ():
            for _ in range(10 * COUNTED_CALLS if name.startswith("send") else COUNTED_CALLS):
                call()
            time.sleep(0.2)  # for the watchdogs to give the events back
            torch._C._valgrind_toggle()
            for _ in range(COUNTED_CALLS):
                call()
            torch._C._valgrind_toggle_and_dump_stats()
            print(name, flush=True)


if __name__ == "__main__":
    on_ranks(2, _be_counted, limit=1800)
