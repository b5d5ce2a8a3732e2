"""What NCCL is asked on simulated GPUs, and what calls cost on real ones."""

import statistics
from collections.abc import Iterator

import gpu_overhead
import megatron_step
from measuring import medians
from rows import Row


def cost() -> Iterator[Row]:
    figures = {"calls": "NCCL calls", "launches": "NCCL launches", "bytes": "NCCL bytes"}
    figures |= {"memory": "peak memory", "communicators": "communicators"}
    for name, layout in megatron_step.LAYOUTS.items():
        stock, plain, shared = (
            megatron_step.run(each, layout) for each in megatron_step.CONTENDERS
        )
        for figure, label, outcomes, target in [
            *((figure, label, plain, 1) for figure, label in figures.items()),
            ("memory", "peak memory, shared", shared, 1),
            ("communicators", "communicators, shared", shared, 2),
        ]:
            scale, unit = (1 << 20, "MiB") if figure == "memory" else (1, "")
            ours, peer = (
                statistics.mean(rank.cost[figure] for rank in ranks) / scale
                for ranks in (outcomes, stock)
            )
            yield Row(f"simulated {name}: {label}", ours, peer, target, unit)


def gpu() -> Iterator[Row]:
    for sizes, on_host in [(gpu_overhead.SMALL_SIZES, True), (gpu_overhead.LARGE_SIZES, False)]:
        found = medians(gpu_overhead.call_times(sizes, on_host=on_host))
        for size in sizes:
            peer = found[f"{size}/torch"]
            allowed = peer + 2e-6 if on_host else peer * 1.01
            for way in ("torch()", "Group"):
                name = f"GPU all_reduce {size} by {way}{', host' if on_host else ''}, vs torch"
                yield Row(name, found[f"{size}/{way}"], peer, round(peer / allowed, 2))
    ours, stock = (
        gpu_overhead.memory_after_start_up(contender) / (1 << 20)
        for contender in ("rankmesh", "torch")
    )
    yield Row("device memory after start-up, vs DeviceMesh", ours, stock, 1, "MiB")
