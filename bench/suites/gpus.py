"""What NCCL is asked on simulated GPUs, and what calls cost there and on real ones."""

import statistics
from collections.abc import Iterator

import gpu_calls
import gpu_overhead
import megatron_step
from gpu_ranks import SIMULATED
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


def _beside_torch(
    found: dict[str, float], label: str, targets: dict[str, float | None], unit: str = "s"
) -> Iterator[Row]:
    """`found` is by "CALL/CONTENDER"."""
    for key, ours in found.items():
        call, way = key.split("/")
        if way in targets:
            yield Row(f"{call} by {way}: {label}", ours, found[f"{call}/torch"], targets[way], unit)


def host() -> Iterator[Row]:
    """A simulated NCCL costs nothing, so the ratios must be higher there than on a real GPU."""
    targets: dict[str, float | None] = (
        {"torch()": 1.5, "Group": 3} if SIMULATED else {"torch()": 1.33, "Group": 2}
    )
    times = gpu_calls.host_times(15 if SIMULATED else 5)
    yield from _beside_torch(medians(times), "host time", targets)


def comparing() -> Iterator[Row]:
    """Calls whose members compare them, beside the same calls where that is switched off."""
    found = medians(gpu_calls.comparing_times())
    for call in dict.fromkeys(key.split("/")[0] for key in found):
        on, off = found[f"{call}/on"], found[f"{call}/off"]
        if call in gpu_calls.WAITS:
            yield Row(f"comparing {call}, vs none", on, off, None)
        else:
            yield Row(f"comparing {call}: host time, vs none and 0.3 µs", on, off + 0.3e-6, 1)


def instructions() -> Iterator[Row]:
    counts = gpu_calls.instruction_counts()
    yield from _beside_torch(counts, "instructions", {"torch()": None, "Group": None}, "")


def death() -> Iterator[Row]:
    slowest = max(gpu_overhead.time_to_notice_a_death() for _ in range(5))
    yield Row("a death is noticed while the GPU waits, slowest of 5, vs 2 s", slowest, 2, 1)


def gpu() -> Iterator[Row]:
    found = medians(gpu_overhead.call_times(gpu_overhead.LARGE_SIZES))
    yield from _beside_torch(found, "GPU all_reduce", {"torch()": 0.99, "Group": 0.99})
    ours, stock = (
        gpu_overhead.memory_after_start_up(contender) / (1 << 20)
        for contender in ("rankmesh", "torch")
    )
    yield Row("device memory after start-up, vs DeviceMesh", ours, stock, 1, "MiB")
