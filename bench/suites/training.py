"""The speed of whole training programs: recovering from a lost rank, and Megatron's `pretrain`."""

import itertools
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator

import pretrain_job
from gpu_ranks import SIMULATED
from measuring import HERE, measure, medians, own_network
from rows import Budget, Comparison, Measurement, Peer, Row


def recovery() -> Iterator[Row]:
    """Times how long training is interrupted when one of 16 processes is killed."""
    peers = {"torchrun": (Peer.TORCHRUN, 5), "torchft": (Peer.TORCHFT, None)}
    if namespace := own_network():
        subprocess.check_output([HERE.parent / "third_party/environments/ensure", "torchft"])
    else:
        del peers["torchft"]
        print("skipped: torchft needs iproute2 and a network namespace", file=sys.stderr)
    program = (sys.executable, HERE / "recovery.py", "rankmesh", *peers)
    found = measure(*program, within=namespace)
    name, ours = "resuming training after a kill", found["rankmesh"]
    for contender, (peer, target) in peers.items():
        yield Comparison(name, ours, peer, found[contender], target=target)
    yield Budget(name, ours, limit=3)


def pretrain() -> Iterator[Row]:
    """Runs an unchanged Megatron program on 16 ranks, on stock torch and under rankmesh."""
    ranks, steps = 16, 10
    layout = "--tensor-model-parallel-size 2 --pipeline-model-parallel-size 2 --global-batch-size 8"
    flags = [*layout.split(), "--use-distributed-optimizer", "--train-iters"]
    # torch's fake backend communicates nothing, so it shows the best that any library could do. Its
    # ranks stop after one step, because the early ones would otherwise run ahead of the rest.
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

    def compare(name: str, figure: str, target: float | None = None, unit: str = "s") -> Row:
        ours, theirs = found[f"{figure}/rankmesh"], found[f"{figure}/megatron"]
        return Comparison(name, ours, Peer.MEGATRON, theirs, target=target, unit=unit)

    if SIMULATED:
        yield compare("communicators per rank in simulated pretrain", "communicators", 1, unit="")
        return
    name = "pretrain up to the end of step 1"
    yield compare(name, "first")
    yield Measurement(f"stock {name}, with no communication", found["first/free"])
    yield compare("a later step of pretrain", "step", target=0.98)
    for held in ("communicators", "threads", "descriptors"):
        yield compare(f"{held} per rank in pretrain", held, unit="")
