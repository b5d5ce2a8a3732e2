"""Starts the programs that take measurements, and reads the samples that they print."""

import json
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

HERE = Path(__file__).parent
NATIVE = Path(os.environ.get("RANKMESH_BUILT", ""), "bench/native")
PYTHON = (sys.executable, HERE / "ranks.py")
MPIRUN = "mpirun --allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl self,sm"


def samples_of(
    *command: object, ranks: int = 0, within: Iterable[str] = ()
) -> dict[str, list[float]]:
    """Runs `command`, and returns the JSON that it prints after the word SAMPLES.

    With `ranks`, it runs as a job of that many processes. `within` is a prefix for the whole
    command line, such as the one that `own_network` returns.
    """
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
        sys.exit(f"{command} failed:\n{result.stdout[-4000:]}{result.stderr[-4000:]}")
    return dict(json.loads(result.stdout.partition("SAMPLES")[2].splitlines()[0]))


def own_network(setup: str = "true") -> list[str]:
    """Returns a prefix that runs a command in a new network namespace, which has only loopback.

    The shell command `setup` runs there first. The list is empty if this machine cannot do that.
    """
    script = f'ip link set lo up; {setup}; exec "$@"'
    prefix = ["unshare", "--net", "--map-root-user", "sh", "-ec", script, "sh"]
    return prefix if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0 else []


def medians(*runs: dict[str, list[float]]) -> dict[str, float]:
    """Pools the samples that have the same name in all `runs`, and returns each name's median."""
    samples: defaultdict[str, list[float]] = defaultdict(list)
    for run in runs:
        for name, values in run.items():
            samples[name] += values
    return {name: statistics.median(values) for name, values in samples.items()}


def measure(*command: object, ranks: int = 0, within: Iterable[str] = ()) -> dict[str, float]:
    return medians(samples_of(*command, ranks=ranks, within=within))
