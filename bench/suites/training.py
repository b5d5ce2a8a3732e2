"""Whole training programs."""

import itertools
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator

import pretrain_job
from gpu_ranks import SIMULATED
from measuring import HERE, measure, medians, own_network
from rows import Row


def recovery() -> Iterator[Row]:
    peers = {"torchrun": 5.0, "torchft": None}
    if namespace := own_network():
        subprocess.check_output([HERE.parent / "third_party/environments/ensure", "torchft"])
    else:
        del peers["torchft"]
        print("skipped: torchft needs iproute2, and a network namespace", file=sys.stderr)
    program = (sys.executable, HERE / "recovery.py", "rankmesh", *peers)
    found = measure(*program, within=namespace)
    name = "training resumes after a kill"
    yield Row(f"{name}, vs a limit", found["rankmesh"], 3, 1)
    for peer, target in peers.items():
        yield Row(f"{name}, vs {peer}", found["rankmesh"], found[peer], target)


def pretrain() -> Iterator[Row]:
    ranks, steps = 16, 10
    layout = "--tensor-model-parallel-size 2 --pipeline-model-parallel-size 2 --global-batch-size 8"
    flags = [*layout.split(), "--use-distributed-optimizer", "--train-iters"]
    # Ranks that wait for nobody would run ahead, so they stop after the first step.
    free = [*flags, 1, "--fake-process-group", "--no-check-for-nan-in-loss-and-grad"]
    samples: defaultdict[str, list[float]] = defaultdict(list)
    for _ in range(1 if SIMULATED else 2):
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
    found = medians(samples)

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
