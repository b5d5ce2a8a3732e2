"""Runs rankmesh and its peers on the same work, and prints each ratio beside its target."""

import argparse
import itertools
import json
import math
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import asking
import gpu_overhead
import megatron_step
import pretrain_job
import torch
from gpu_ranks import SIMULATED

HERE = Path(__file__).parent
NATIVE = Path(os.environ.get("RANKMESH_BUILT", ""), "bench/native")
PYTHON = (sys.executable, HERE / "ranks.py")


@dataclass
class Figure:
    median: float
    spread: float = 0  # the interquartile range, as a share of the median

    @staticmethod
    def of(values: list[float]) -> "Figure":
        median = statistics.median(values)
        if len(values) == 1 or median == 0:
            return Figure(median)
        low, _, high = statistics.quantiles(values, method="inclusive")
        return Figure(median, (high - low) / median)

    def text(self, unit: str) -> str:
        value = self.median
        if unit == "s":
            scale, unit = next(
                (s, u)
                for s, u in [(1, "s"), (1e3, "ms"), (1e6, "us")]
                if value * s >= 1 or u == "us"
            )
            value *= scale
        return f"{value:.{0 if value >= 100 else 1 if value >= 0.5 else 2}f} {unit}" + (
            f" ±{self.spread / 2:.0%}" if self.spread else ""
        )


@dataclass
class Row:
    """The peer may be a limit, or rankmesh in a smaller job."""

    name: str
    ours: Figure
    peer: Figure
    target: float | None
    unit: str = "s"
    more_is_better: bool = False

    def ratio(self) -> float:
        if self.more_is_better:
            return self.ours.median / self.peer.median
        return self.peer.median / self.ours.median


def samples_of(
    *command: object, ranks: int = 0, within: Iterable[str] = ()
) -> dict[str, list[float]]:
    launcher = (
        ["rankmesh", "run", HERE / "any_size.yaml", "--world-size", ranks, "--"] if ranks else []
    )
    variables = os.environ | {"OMP_NUM_THREADS": "1"}
    result = subprocess.run(
        list(map(str, [*within, *launcher, *command])),
        env=variables,
        capture_output=True,
        text=True,
    )
    if result.returncode != 0:
        sys.exit(f"{command} failed:\n{result.stderr[-4000:]}")
    return dict(json.loads(result.stdout.partition("SAMPLES")[2].splitlines()[0]))


def own_network(setup: str = "true") -> list[str]:
    """What runs a command in a network namespace with only loopback. Empty if that cannot be."""
    script = f'ip link set lo up; {setup}; exec "$@"'
    prefix = ["unshare", "--net", "--map-root-user", "sh", "-ec", script, "sh"]
    return prefix if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0 else []


def measure(*command: object, ranks: int = 0) -> dict[str, Figure]:
    return {name: Figure.of(values) for name, values in samples_of(*command, ranks=ranks).items()}


def pooled(runs: Iterable[dict[str, list[float]]]) -> dict[str, Figure]:
    samples: defaultdict[str, list[float]] = defaultdict(list)
    for run in runs:
        for name, values in run.items():
            samples[name] += values
    return {name: Figure.of(values) for name, values in samples.items()}


def start_up() -> Iterator[Row]:
    found = measure(*PYTHON, "start_up")
    yield Row(
        "start-up of 32 ranks, vs Megatron", found["time/rankmesh"], found["time/megatron"], 10
    )
    yield Row(
        "start-up of 32 ranks, vs DeviceMesh", found["time/rankmesh"], found["time/device_mesh"], 3
    )
    for held, limit in [("threads", 10), ("descriptors", 35)]:
        yield Row(f"{held} of a rank, vs a limit", found[f"{held}/rankmesh"], Figure(limit), 1, "")
        yield Row(
            f"{held} of a rank, vs Megatron",
            found[f"{held}/rankmesh"],
            found[f"{held}/megatron"],
            None,
            "",
        )


def collection() -> Iterator[Row]:
    large, huge = (measure(NATIVE, "collection", world) for world in (1 << 14, 1 << 20))
    yield Row(
        "collection at 16,384 ranks, vs Megatron",
        large["time/rankmesh"],
        measure(*PYTHON, "fake_megatron")["time/megatron"],
        1000,
    )
    allowed = Figure(large["memory/rankmesh"].median / 1e6 + 10)
    yield Row(
        "memory at 1,048,576 ranks, vs 16,384 and 10 MB",
        Figure(huge["memory/rankmesh"].median / 1e6),
        allowed,
        1,
        "MB",
    )


def rendezvous() -> Iterator[Row]:
    few, many = (measure(NATIVE, "rendezvous", world) for world in (256, 2048))
    for figure, target, unit in [("calls", 1, ""), ("bytes", None, "B")]:
        yield Row(
            f"rendezvous store {figure} a rank at 2,048, vs 256",
            many[f"{figure}/rankmesh"],
            few[f"{figure}/rankmesh"],
            target,
            unit,
        )


def connections() -> Iterator[Row]:
    few, many = (measure(NATIVE, "connections", world) for world in (64, 256))
    ours = few["sockets/rankmesh"]
    yield Row("world sockets a rank at 64, vs a full mesh", ours, few["sockets/gloo"], None, "")
    logarithmic = Figure(ours.median * math.log2(256) / math.log2(64))
    name = "world sockets a rank at 256, vs logarithmic growth"
    yield Row(name, many["sockets/rankmesh"], logarithmic, 1, "")


def overhead() -> Iterator[Row]:
    found = measure(NATIVE, "collectives", ranks=2)
    for case in sorted(
        {name.partition("/")[0] for name in found},
        key=lambda case: (case.split()[0], case.split()[2], int(case.split()[1])),
    ):
        yield Row(
            f"{case}, vs the bare backend", found[f"{case}/rankmesh"], found[f"{case}/c10d"], 0.97
        )


def python() -> Iterator[Row]:
    for ranks in (2, 4, 8):
        found = measure(*PYTHON, "collectives", ranks=ranks)
        cases: list[tuple[str, str, str, float]] = [
            (f"all_reduce {size} on {ranks} ranks, vs torch", size, "torch", 2 if ranks == 2 else 1)
            for size in ("4 B", "1 KiB")
        ]
        if ranks == 2:
            cases += [
                ("broadcast 4 B, vs torch", "broadcast", "torch", 1),
                ("fused all_reduce, vs a loop", "fused", "loop", 50),
                ("fused all_reduce, vs torch's coalesced", "fused", "torch", 1),
                ("all_gather_object, vs torch", "object", "torch", 3),
            ]
        for name, case, peer, target in cases:
            yield Row(name, found[f"{case}/rankmesh"], found[f"{case}/{peer}"], target)


def mpi() -> Iterator[Row]:
    found = measure(
        "mpirun",
        "--allow-run-as-root",
        "--oversubscribe",
        "--bind-to",
        "none",
        "--mca",
        "pml",
        "ob1",
        "--mca",
        "btl",
        "self,sm",
        "-n",
        2,
        NATIVE,
        "mpi",
    )
    for size, target in [("4 B", 30), ("16 MiB", 2.5)]:
        yield Row(
            f"MPI all_reduce {size}, vs Gloo",
            found[f"{size}/rankmesh"],
            found[f"{size}/gloo"],
            target,
        )
        yield Row(
            f"MPI all_reduce {size}, vs raw MPI",
            found[f"{size}/rankmesh"],
            found[f"{size}/raw"],
            None,
        )


def calls() -> Iterator[Row]:
    # In turns, since the time that a thread takes to wake drifts from one program to the next.
    turns = [
        (samples_of(NATIVE, "calls", ranks=2), samples_of(*PYTHON, "calls", ranks=2))
        for _ in range(5)
    ]
    native, bound = map(pooled, zip(*turns, strict=True))
    yield Row(
        "small call from C++, vs torch's rpc", native["small/rankmesh"], bound["small/torch"], 5
    )
    yield Row(
        "small call from Python, vs torch's rpc", bound["small/rankmesh"], bound["small/torch"], 2.5
    )
    yield Row(
        "16 MiB echo, vs a Gloo ping-pong", native["16 MiB/rankmesh"], native["16 MiB/gloo"], 0.87
    )


def in_process() -> Iterator[Row]:
    yield Row(
        "test with 64 in-process ranks, vs a limit",
        measure(NATIVE, "in_process")["64/rankmesh"],
        Figure(0.1),
        1,
    )


def status() -> Iterator[Row]:
    sleeper = Figure.of(list(asking.times_to_name_a_sleeper()))
    yield Row("a sleeper of 16 processes is named, vs a limit", sleeper, Figure(2), 1)
    threads = pooled(samples_of(NATIVE, "status", 512) for _ in range(3))["time/rankmesh"]
    yield Row("a sleeper of 512 threads is named, vs a limit", threads, Figure(5), 1)
    for name, late in [("a straggler is named alone", 0.02), ("a healthy job blames nobody", 0)]:
        right = Figure(asking.right_answers(20, late))
        yield Row(f"{name}, in 20 runs", right, Figure(19), 1, "", more_is_better=True)
    found = measure(NATIVE, "figures", ranks=2)
    yield Row(
        "keeping the figures, vs a 4 B all_reduce", found["figures"], found["all_reduce"], 100
    )
    steps = pooled([asking.step_times_beside_watch()])
    yield Row("a step under --watch, vs alone", steps["watched"], steps["alone"], 0.99)
    yield Row(
        "the slowest refusal, vs a limit", Figure(max(asking.times_to_refuse())), Figure(3), 1
    )


def reshard() -> Iterator[Row]:
    program = (sys.executable, HERE / "resharding.py")
    for size, half in itertools.product(("1.7B", "135M"), (2, 4)):
        found = measure(*program, "fsdp_to_tp", size, ranks=2 * half)
        for peer, label, target in [
            ("gather", "gather and broadcast", 3),
            ("checkpoint", "a checkpoint", 5),
            ("flat", "one flat buffer", 0.77),
        ]:
            yield Row(
                f"{size}, FSDP {half} to tp {half}, vs {label}",
                found["rankmesh"],
                found[peer],
                target,
            )
    # On bare loopback the wire is a copy by the same cores that pack, which no real link is.
    throttle = "tc qdisc add dev lo root tbf rate 10gbit burst 1mb latency 50ms"
    if namespace := own_network(throttle):
        found = pooled([samples_of(*program, "fsdp_to_tp", "135M", ranks=8, within=namespace)])
        name = "the same at 10 Gb/s, vs one flat buffer"
        yield Row(name, found["rankmesh"], found["flat"], 0.77)
    else:
        print("skipped: a throttled link needs iproute2, and a network namespace", file=sys.stderr)
    if pretrain_job.ON_CPU:
        found = measure(*program, "megatron", ranks=4)
        yield Row(
            "tp 2 x pp 2 to tp 4, vs Megatron's own", found["rankmesh"], found["megatron"], None
        )


def planning() -> Iterator[Row]:
    few, many = (measure(NATIVE, "planning", tensors) for tensors in (1000, 10_000))
    for figure, limit, scale, unit in [("time", 1, 1, "s"), ("memory", 200, 1e6, "MB")]:
        ours, larger = (Figure(each[figure].median / scale) for each in (few, many))
        name = f"{figure} to plan 1,000 tensors on 1,024 ranks"
        yield Row(f"{name}, vs a limit", ours, Figure(limit), 1, unit)
        tenfold = Figure(10 * ours.median)
        yield Row(f"{figure} for 10,000, vs 10 times that", larger, tenfold, 0.9, unit)


def packing() -> Iterator[Row]:
    for case, figure in measure(NATIVE, "packing", 131_072).items():
        yield Row(f"pack 131,072 ranks, {case}, vs a limit", figure, Figure(1), 1, "s")


def recovery() -> Iterator[Row]:
    peers = {"torchrun": 5.0, "torchft": None}
    if namespace := own_network():
        subprocess.check_output([HERE.parent / "third_party/environments/ensure", "torchft"])
    else:
        del peers["torchft"]
        print("skipped: torchft needs iproute2, and a network namespace", file=sys.stderr)
    program = (sys.executable, HERE / "recovery.py", "rankmesh", *peers)
    found = pooled(samples_of(*program, within=namespace) for _ in range(3))
    name = "training resumes after a kill"
    yield Row(f"{name}, vs a limit", found["rankmesh"], Figure(3), 1)
    for peer, target in peers.items():
        yield Row(f"{name}, vs {peer}", found["rankmesh"], found[peer], target)


def pretrain() -> Iterator[Row]:
    ranks, steps = 16, 10
    layout = "--tensor-model-parallel-size 2 --pipeline-model-parallel-size 2 --global-batch-size 8"
    flags = [*layout.split(), "--use-distributed-optimizer", "--train-iters"]
    # Ranks that wait for nobody would run ahead, so they stop after the first step.
    free = [*flags, 1, "--fake-process-group", "--no-check-for-nan-in-loss-and-grad"]
    samples: defaultdict[str, list[float]] = defaultdict(list)
    for _ in range(1 if SIMULATED else 5):
        for contender in ("rankmesh", "megatron"):
            outcomes = pretrain_job.run(contender, ranks, *flags, steps)
            ends = [max(rank.step_ends[step] for rank in outcomes) for step in range(steps)]
            samples[f"first/{contender}"].append(ends[0])
            samples[f"step/{contender}"] += [b - a for a, b in itertools.pairwise(ends[1:])]
            for held in ("communicators", "threads", "descriptors"):
                samples[f"{held}/{contender}"] += [getattr(rank, held) for rank in outcomes]
        if not SIMULATED:
            outcomes = pretrain_job.run("megatron", ranks, *free)
            samples["first/free"].append(max(rank.step_ends[0] for rank in outcomes))
    found = pooled([samples])

    def row(name: str, figure: str, target: float | None, unit: str = "s") -> Row:
        return Row(name, found[f"{figure}/rankmesh"], found[f"{figure}/megatron"], target, unit)

    if SIMULATED:
        yield row("simulated pretrain: communicators of a rank", "communicators", 1, "")
        return
    yield row("pretrain to the end of step 1, vs Megatron", "first", 3)
    yield Row(
        "the same with no communication at all", found["first/free"], found["first/megatron"], None
    )
    yield row("a later step of pretrain, vs Megatron", "step", 0.98)
    for held in ("communicators", "threads", "descriptors"):
        yield row(f"{held} of a rank in pretrain, vs Megatron", held, None, "")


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
                Figure(statistics.mean(rank.cost[figure] for rank in ranks) / scale)
                for ranks in (outcomes, stock)
            )
            yield Row(f"simulated {name}: {label}", ours, peer, target, unit)


def gpu() -> Iterator[Row]:
    for sizes, on_host in [(gpu_overhead.SMALL_SIZES, True), (gpu_overhead.LARGE_SIZES, False)]:
        samples = gpu_overhead.call_times(sizes, on_host=on_host)
        found = {name: Figure.of(times) for name, times in samples.items()}
        for size in sizes:
            peer = found[f"{size}/torch"]
            allowed = peer.median + 2e-6 if on_host else peer.median * 1.01
            for way in ("torch()", "Group"):
                name = f"GPU all_reduce {size} by {way}{', host' if on_host else ''}, vs torch"
                yield Row(name, found[f"{size}/{way}"], peer, round(peer.median / allowed, 2))
    ours, stock = (
        Figure(gpu_overhead.memory_after_start_up(contender) / (1 << 20))
        for contender in ("rankmesh", "torch")
    )
    yield Row("device memory after start-up, vs DeviceMesh", ours, stock, 1, "MiB")


def available_suites() -> list[Callable[[], Iterator[Row]]]:
    """Simulated GPUs count what NCCL is asked, but their times mean nothing."""
    if SIMULATED:
        return [cost, pretrain]
    on_cpu = [
        start_up,
        collection,
        rendezvous,
        connections,
        overhead,
        python,
        mpi,
        calls,
        in_process,
        status,
        reshard,
        planning,
        packing,
        recovery,
        *([pretrain] if pretrain_job.ON_CPU else []),
    ]
    return [*on_cpu, *([gpu] if torch.cuda.device_count() > 0 else [])]


def main() -> None:
    suites = {suite.__name__: suite for suite in available_suites()}
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one list of rows")
    parser.add_argument("names", nargs="*", help=f"of {', '.join(suites)}; by default, all")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(suites):
        parser.error(f"there is no suite {min(unknown)} here; there are {', '.join(suites)}")

    rows = []
    out = sys.stderr if arguments.json else sys.stdout
    print(f"{'':54}{'rankmesh':>16}{'peer':>16}{'ratio':>9}{'target':>8}", file=out)
    for name in arguments.names or suites:
        for row in suites[name]():
            rows.append(asdict(row) | {"ratio": row.ratio()})
            missed = "  MISSED" if row.target and round(row.ratio(), 2) < row.target else ""
            figures = f"{row.ours.text(row.unit):>16}{row.peer.text(row.unit):>16}"
            print(
                f"{row.name:54}{figures}{row.ratio():9.2f}{row.target or '':>8}{missed}",
                file=out,
                flush=True,
            )
    if arguments.json:
        print(json.dumps([row for row in rows if row["target"] is not None], indent=1))


if __name__ == "__main__":
    main()
