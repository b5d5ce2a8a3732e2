"""Runs rankmesh and its peers on the same work, and prints each ratio beside its target."""

import argparse
import importlib
import itertools
import json
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import pretrain_job
import torch
from gpu_ranks import SIMULATED
from rows import HEADING, Row, as_line, as_record
from suites import gpus, operations, reshard, scale, status, training


def available_suites() -> list[Callable[[], Iterator[Row]]]:
    """Simulated GPUs show what NCCL is asked and what the host spends, but not a GPU's speed."""
    if SIMULATED:
        return [
            gpus.cost,
            gpus.host,
            gpus.comparing,
            gpus.instructions,
            gpus.death,
            training.pretrain,
        ]
    return [
        operations.shared_memory,
        operations.crowded,
        operations.python,
        operations.overhead,
        operations.comparing,
        operations.mpi,
        operations.calls,
        scale.start_up,
        scale.collection,
        scale.rendezvous,
        scale.connections,
        scale.in_process,
        scale.packing,
        status.status,
        reshard.reshard,
        reshard.planning,
        training.recovery,
        *([training.pretrain] if pretrain_job.ON_CPU else []),
        *([gpus.host, gpus.comparing, gpus.gpu] if torch.cuda.device_count() > 0 else []),
    ]


def main() -> None:
    suites = {suite.__name__: suite for suite in available_suites()}
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--runs", type=int, default=1, help="how often to run all that is named")
    parser.add_argument("--json", action="store_true", help="print one list of rows")
    parser.add_argument("--plot", type=Path, help="draw shared_memory's times into this file")
    parser.add_argument("names", nargs="*", help=f"of {', '.join(suites)}; by default, all")
    arguments = parser.parse_args()
    names = arguments.names or list(suites)
    if unknown := set(names) - set(suites):
        parser.error(f"there is no suite {min(unknown)} here; there are {', '.join(suites)}")
    if arguments.plot and "shared_memory" not in names:
        parser.error("--plot needs the suite shared_memory")

    # rankmesh gives its Gloo thread this policy, without which Gloo stalls where cores are few.
    # Every contender inherits it, so none has an advantage.
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    found: defaultdict[str, list[Row]] = defaultdict(list)
    for run, name in itertools.product(range(arguments.runs), names):
        start = time.monotonic()
        for row in suites[name]():
            found[row.name].append(row)
            print(as_line([row]), file=sys.stderr)
        print(f"run {run + 1}: {name} took {time.monotonic() - start:.0f} s", file=sys.stderr)

    if arguments.json:
        records = [as_record(runs) for runs in found.values() if runs[0].target is not None]
        print(json.dumps(records, indent=1))
    else:
        print(HEADING, *map(as_line, found.values()), sep="\n")
    if arguments.plot:
        importlib.import_module("plot").draw(itertools.chain(*found.values()), arguments.plot)


if __name__ == "__main__":
    main()
