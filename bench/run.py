"""Runs the benchmarks, and prints the results as Markdown tables.

One table compares rankmesh with real alternatives on the same work. Another checks rankmesh against
limits that we set ourselves. docs/performance.md describes the workloads.
"""

import argparse
import importlib
import itertools
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pretrain_job
import tables
import torch
from gpu_ranks import SIMULATED
from rows import Row
from suites import advisor, frameworks, gpus, operations, reshard, scale, status, training, vllm


def available_suites() -> list[Callable[[], Iterator[Row]]]:
    """Lists the suites that can run with this build of torch, on this machine.

    Simulated GPUs can count NCCL's calls and time the host's code, but cannot show a GPU's speed.
    """
    if SIMULATED:
        return [
            gpus.cost,
            gpus.host,
            gpus.gpu_comparing,
            gpus.instructions,
            gpus.death,
            gpus.update_cost,
            training.pretrain,
        ]
    return [
        operations.shared_memory,
        operations.crowded,
        operations.python,
        operations.overhead,
        operations.comparing,
        operations.nodes,
        operations.mpi,
        operations.calls,
        scale.start_up,
        scale.collection,
        scale.rendezvous,
        scale.connections,
        scale.in_process,
        scale.unit_test,
        scale.packing,
        advisor.advise,
        status.status,
        reshard.reshard,
        reshard.planning,
        training.recovery,
        *([training.pretrain] if pretrain_job.ON_CPU else []),
        # Loading Open MPI would add 0.4 s to the start-up of each process.
        *([] if os.environ.get("RANKMESH_WITH_MPI") == "1" else [frameworks.frameworks]),
        frameworks.import_cost,
        *([vllm.vllm] if pretrain_job.ON_CPU else []),
        *([gpus.host, gpus.gpu_comparing, gpus.gpu] if torch.cuda.device_count() > 0 else []),
    ]


def main() -> None:
    suites = {suite.__name__: suite for suite in available_suites()}
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--runs", type=int, default=1, help="how many times to run each suite")
    parser.add_argument("--json", action="store_true", help="print the rows as a JSON list")
    parser.add_argument("--plot", type=Path, help="plot shared_memory's times in this file")
    parser.add_argument(
        "names", nargs="*", help=f"the suites to run (default: all): {', '.join(suites)}"
    )
    arguments = parser.parse_args()
    names = arguments.names or list(suites)
    if unknown := set(names) - set(suites):
        parser.error(f"there is no suite {min(unknown)} here; there are {', '.join(suites)}")
    if arguments.plot and "shared_memory" not in names:
        parser.error("--plot needs the suite shared_memory")

    # rankmesh runs its Gloo thread under SCHED_BATCH, because Gloo otherwise stalls on a machine
    # with few cores. To be fair to the peers, every process that we start inherits that policy.
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    rows: list[Row] = []
    for run, name in itertools.product(range(arguments.runs), names):
        start = time.monotonic()
        for row in suites[name]():
            rows.append(row)
            print(tables.as_progress(row), file=sys.stderr)
        print(f"run {run + 1}: {name} took {time.monotonic() - start:.0f} s", file=sys.stderr)

    if arguments.json:
        print(json.dumps(tables.as_records(rows), indent=1))
    else:
        print(tables.as_markdown(rows))
    if arguments.plot:
        importlib.import_module("plot").draw(rows, arguments.plot)


if __name__ == "__main__":
    main()
