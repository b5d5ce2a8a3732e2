"""The cost of GPU calls, on simulated GPUs and on real ones."""

import statistics
from collections.abc import Iterator, Mapping

import gpu_calls
import gpu_overhead
import megatron_step
import shared_gpu
import torch
from gpu_ranks import SIMULATED
from measuring import medians
from rows import Budget, Comparison, Measurement, Peer, RelativeLimit, Row


def cost() -> Iterator[Row]:
    """Counts what one training step of Megatron-Core asks of the simulated NCCL."""
    # Before torch 2.15, Megatron's groups connect only when they are used. Fewer than half of those
    # repeat another's members, so no library could halve their communicators by sharing them.
    target_when_shared = 2 if torch.__version__ >= "2.15" else None
    for name, layout in megatron_step.LAYOUTS.items():
        stock, plain, shared = (
            megatron_step.run(each, layout) for each in megatron_step.CONTENDERS
        )
        for figure, label, outcomes, target in [
            ("calls", "NCCL calls", plain, 1),
            ("launches", "NCCL launches", plain, 1),
            ("bytes", "bytes passed to NCCL", plain, 1),
            ("communicators", "communicators", plain, 1),
            ("communicators", "communicators with share_communicators", shared, target_when_shared),
        ]:
            ours, theirs = (
                statistics.mean(rank.cost[figure] for rank in ranks) for ranks in (outcomes, stock)
            )
            work = f"{label} per rank, simulated {name}"
            yield Comparison(work, ours, Peer.MEGATRON, theirs, target=target, unit="")


def _beside_torch(
    found: dict[str, float], label: str, targets: Mapping[str, float | None], unit: str = "s"
) -> Iterator[Row]:
    """Compares each of our interfaces in `targets` with stock torch, for every call.

    The keys of `found` have the form "CALL/CONTENDER".
    """
    for key, ours in found.items():
        call, interface = key.split("/")
        if interface in targets:
            name, theirs = f"{label} {call}, through {interface}", found[f"{call}/torch"]
            yield Comparison(name, ours, Peer.TORCH, theirs, target=targets[interface], unit=unit)


def host() -> Iterator[Row]:
    """Times how long each small call keeps the calling thread busy."""
    # Real NCCL adds the same time to every contender, which lowers the ratio that can be reached.
    targets = {"torch()": 1.5, "Group": 3} if SIMULATED else {"torch()": 1.33, "Group": 2}
    times = gpu_calls.host_times(15 if SIMULATED else 5)
    yield from _beside_torch(medians(times), "host time of", targets)


def gpu_comparing() -> Iterator[Row]:
    """Measures the cost of checking that all members made the same call, by switching it off."""
    found = medians(gpu_calls.comparing_times())
    for call in dict.fromkeys(key.split("/")[0] for key in found):
        on, off = found[f"{call}/on"], found[f"{call}/off"]
        if call in gpu_calls.WAITS:
            yield Measurement(f"{call} on a GPU, with comparing", on)
            yield Measurement(f"{call} on a GPU, without comparing", off)
        else:
            limit = RelativeLimit(off, "without comparing", plus=0.3e-6)
            yield Budget(f"host time of {call} on a GPU, with comparing", on, limit)


def instructions() -> Iterator[Row]:
    """Counts the instructions of each small call, which do not depend on the machine's load."""
    counts = gpu_calls.instruction_counts()
    yield from _beside_torch(counts, "instructions of", {"torch()": None, "Group": None}, "")


def death() -> Iterator[Row]:
    """Times how soon a rank gets an error when its GPU is waiting for a rank that was killed."""
    slowest = max(gpu_overhead.time_to_notice_a_death() for _ in range(5))
    yield Budget("noticing a death while the GPU waits, slowest of 5", slowest, limit=2)


def gpu() -> Iterator[Row]:
    """Measures what only a real GPU can show: large calls, device memory, and a shared GPU."""
    found = medians(gpu_overhead.call_times(gpu_overhead.LARGE_SIZES))
    yield from _beside_torch(found, "GPU all_reduce of", {"torch()": 0.99, "Group": 0.99})
    ours, theirs = (
        gpu_overhead.memory_after_start_up(contender) / (1 << 20)
        for contender in ("rankmesh", "torch")
    )
    name = "device memory per rank after start-up"
    yield Comparison(name, ours, Peer.DEVICE_MESH, theirs, target=1, unit="MiB")
    yield from _on_one_gpu()


def _on_one_gpu() -> Iterator[Row]:
    for (model, shapes), target in zip(shared_gpu.MODELS.items(), (1.4, 5), strict=True):
        found = medians(shared_gpu.update_times(shapes))
        name, ours = f"update of {model} weights on one GPU", found["rankmesh"]
        yield Comparison(name, ours, Peer.IPC_BUCKETS, found["buckets"], target=target)
        yield Comparison(name, ours, Peer.IPC_HANDLES, found["handles"])
        yield Budget(name, ours, RelativeLimit(found["fused"], "one fused copy", times=1.3))
        (over_sockets,) = shared_gpu.update_times(shapes, turns=1, ipc=False)["rankmesh"]
        limit = RelativeLimit(over_sockets, "with `ipc: false`", times=1 / 300)
        yield Budget(f"{name}, beside sockets", ours, limit)

    found = medians(shared_gpu.all_reduce_times(8, shared_gpu.ALL_REDUCE_SIZES))
    for size, target in zip(shared_gpu.ALL_REDUCE_SIZES, (1, 20), strict=True):
        name, ours = f"all_reduce of {size} by 8 ranks on one GPU", found[f"{size}/torch()"]
        yield Comparison(name, ours, Peer.GLOO, found[f"{size}/gloo"], target=target)


def update_cost() -> Iterator[Row]:
    """Counts and times the receiving host's part in a weight update on one GPU."""
    # An H100 needs about 13.6 ms for the copy, and an update should take at most 1.3 times that.
    host_limit = 0.3 * 13.6e-3
    for model, shapes in shared_gpu.MODELS.items():
        name = f"update of {len(shapes):,} {model} tensors"
        found = shared_gpu.simulated_update(shapes, as_module=False)
        yield Budget(f"{name}: copy calls", found["kernels"], limit=1, unit="")
        yield Budget(f"{name}: waits for flags", found["flag_waits"], limit=6, unit="")
        copies = found["bytes_copied"] / (1024 * len(shapes))
        yield Budget(f"{name}: copies of each byte", copies, limit=1, unit="")
        yield Budget(f"{name}: host time, from a dict", found["host time"], host_limit)
        found = shared_gpu.simulated_update(shapes, as_module=True)
        yield Budget(f"{name}: host time, from a module", found["host time"], host_limit)
