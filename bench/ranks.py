"""The programs that take measurements from Python.

usage: ranks.py collectives | calls | fake_megatron | start_up

Rank 0 prints the word SAMPLES and a line of JSON, as the C++ program does.
"""

import ctypes
import importlib
import json
import os
import socket
import sys
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import MagicMock

import torch
import torch.distributed as dist

import rankmesh

Work = Callable[[], object]
samples: dict[str, list[float]] = defaultdict(list)


def seconds_of(work: Work, calls: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        work()
    return (time.perf_counter() - start) / calls


def race(members: rankmesh.Group, name: str, **contenders: Work) -> None:
    """Times the contenders in turns, and adds the seconds per call to `samples`.

    Every member must call it. Taking turns spreads any change in the machine's load over all the
    contenders. A turn lasts about 20 ms, or one call if that is longer.
    """
    order = []
    for contender, work in contenders.items():
        seconds_of(work, 2)
        calls = max(1, int(0.02 / seconds_of(work, 3)))
        order.append((f"{name}/{contender}", work, members.broadcast_object(calls, 0)))
    for _ in range(21):
        for key, work, calls in order:
            members.barrier()
            samples[key].append(seconds_of(work, calls))
        order.reverse()


def collectives() -> None:
    """Times small collectives on rankmesh's groups and on torch.distributed's default group."""
    dist.init_process_group("gloo")
    with (
        rankmesh.init(device="cpu") as pgs,
        rankmesh.init({"runtime": {"device": "cpu", "cpu_backend": "gloo"}}) as on_gloo,
    ):
        group, x = pgs.dp, torch.zeros(1)
        others: dict[str, Work] = {
            "on Gloo": partial(on_gloo.dp.all_reduce, x),
            "torch()": partial(dist.all_reduce, x, group=group.torch()),
            "torch() on Gloo": partial(dist.all_reduce, x, group=on_gloo.dp.torch()),
        }
        ours, stock = partial(group.all_reduce, x), partial(dist.all_reduce, x)
        race(pgs.world, "all_reduce", rankmesh=ours, torch=stock, **others)
        if pgs.world_size() > 2:
            return
        many, small = [torch.zeros(256) for _ in range(100)], {"step": 7, "loss": 0.5}
        cases: dict[str, tuple[Work, Work]] = {
            "broadcast": (partial(group.broadcast, x, 0), partial(dist.broadcast, x, 0)),
            "fused": (
                partial(group.all_reduce_fused, many),
                partial(dist.all_reduce_coalesced, many),
            ),
            "broadcast_object": (
                partial(group.broadcast_object, small, 0),
                partial(dist.broadcast_object_list, [small], 0),
            ),
            "all_gather_object": (
                partial(group.all_gather_object, small),
                partial(dist.all_gather_object, [small] * 2, small),
            ),
        }
        for name, works in cases.items():
            race(pgs.world, name, rankmesh=works[0], torch=works[1])


def add(a: int, b: int) -> int:
    return a + b


def calls() -> None:
    """Times a small remote call through rankmesh and through torch.distributed.rpc."""
    rpc = importlib.import_module("torch.distributed.rpc")
    os.environ["TP_SOCKET_IFNAME"] = "lo"
    with rankmesh.init(device="cpu") as pgs:
        rpc.init_rpc(f"rank{pgs.rank()}", rank=int(pgs.rank()), world_size=2)
        pgs.dp.serve("add", add)
        if pgs.rank() == 0:
            race(
                pgs.tp,
                "small",
                rankmesh=lambda: pgs.dp.call(1, "add", 1, 2),
                torch=lambda: rpc.rpc_sync("rank1", add, (1, 2)),
            )
        pgs.dp.barrier()
        rpc.shutdown()


def megatron_state() -> Any:
    # This module needs triton, and plays no part in making groups.
    sys.modules["megatron.core.transformer.moe.ops.paged_stash"] = MagicMock()
    return importlib.import_module("megatron.core.parallel_state")


def fake_megatron() -> None:
    """Times Megatron's initialiser as one rank of 16,384, on a backend that connects nothing."""
    state = megatron_state()
    fake = importlib.import_module("torch.testing._internal.distributed.fake_pg")
    for _ in range(3):
        dist.init_process_group("fake", store=fake.FakeStore(), rank=16384 // 3, world_size=16384)
        samples["time/megatron"].append(
            seconds_of(
                lambda: state.initialize_model_parallel(8, 16, create_gloo_process_groups=False)
            )
        )
        state.destroy_model_parallel()
        dist.destroy_process_group()


def start_as(
    contender: str, store: dist.Store, rank: int
) -> tuple[list[Callable[[torch.Tensor], object]], Work]:
    """Makes one rank's groups in the contender's way.

    Returns the all-reduce functions of tp, pp, dp, cp and dp_cp, and a function that ends the job.
    """
    if contender == "rankmesh":
        pgs = rankmesh.init(
            store=store, rank=rank, world_size=32, device="cpu", tp=2, cp=4, hcp=[2, 2], pp=2
        )
        return [
            group.all_reduce for group in (pgs.tp, pgs.pp, pgs.dp, pgs.cp, pgs.dp_cp)
        ], pgs.close
    dist.init_process_group("gloo", store=store, rank=rank, world_size=32)
    if contender == "megatron":
        state = megatron_state()
        state.initialize_model_parallel(
            2, 2, context_parallel_size=4, hierarchical_context_parallel_sizes=[2, 2]
        )
        kinds = ("tensor_model", "pipeline_model", "data", "context")
        groups = [getattr(state, f"get_{kind}_parallel_group")() for kind in kinds]
        groups.append(state.get_data_parallel_group(with_context_parallel=True))
    else:
        mesh = dist.init_device_mesh("cpu", (2, 2, 4, 2), mesh_dim_names=("pp", "dp", "cp", "tp"))
        groups = [*mesh.get_all_groups(), mesh["dp", "cp"]._flatten().get_group()]
    return [group.allreduce for group in groups], dist.destroy_process_group


def time_start(contender: str, port: int, rank: int) -> None:
    store = dist.TCPStore("127.0.0.1", port)

    def meet(key: str) -> float:
        if store.add(key, 1) == 32:
            store.set(f"{key}/time", repr(time.time()))
        return float(store.get(f"{key}/time"))

    start = meet("start")
    all_reduces, close = start_as(contender, dist.PrefixStore("job", store), rank)
    for all_reduce in all_reduces:
        if work := all_reduce(torch.ones(1)):
            work.wait()  # type: ignore[attr-defined]
    took = meet("end") - start
    held = [len(os.listdir(f"/proc/self/{folder}")) for folder in ("task", "fd")]
    store.set(f"result/{rank}", json.dumps([took, *held]))
    meet("counted")
    close()


def start_up() -> None:
    """Times the start of 32 ranks, for each contender.

    This process hosts the store. It forks the ranks after all imports, so no time includes those.
    """
    megatron_state()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    # Turn DNS off for all contenders, or c10d would look up every connection to the store.
    ctypes.CDLL(None)["__nss_configure_lookup"](b"hosts", b"files")
    for contender in ["rankmesh", "megatron", "device_mesh"] * 3:
        listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        port = listener.getsockname()[1]
        children = []
        for rank in range(32):
            if (child := os.fork()) == 0:
                listener.close()
                time_start(contender, port, rank)
                os._exit(0)
            children.append(child)
        store = dist.TCPStore(
            "127.0.0.1",
            port,
            is_master=True,
            master_listen_fd=listener.detach(),
            wait_for_workers=False,
        )
        if any([os.waitpid(child, 0)[1] for child in children]):
            sys.exit(f"a rank of {contender} failed")
        results = [json.loads(store.get(f"result/{rank}")) for rank in range(32)]
        for figure, values in zip(
            ("time", "threads", "descriptors"), zip(*results, strict=True), strict=True
        ):
            samples[f"{figure}/{contender}"].append(max(values))
        del store


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {program.__name__: program for program in (collectives, calls, fake_megatron, start_up)}[
        sys.argv[1]
    ]()
    if os.environ.get("RANK", "0") == "0":
        print("SAMPLES", json.dumps(samples))
    if dist.is_initialized():
        dist.destroy_process_group()
