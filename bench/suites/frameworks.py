"""Unchanged programs of other frameworks, on stock torch and with RANKMESH_ENABLE=1."""

import itertools
import sys
from collections import defaultdict
from collections.abc import Iterator

from framework_jobs import FRAMEWORKS, Switch, obstacle, started
from measuring import HERE, measure, medians
from rows import Budget, Comparison, Peer, Row

STEPS = 60
WARM_UP = 5


def frameworks() -> Iterator[Row]:
    """Times a step, and the start-up from the launcher's start to the end of the first step."""
    for name in FRAMEWORKS:
        if reason := obstacle(name):
            print(f"skipped: {name}, because {reason}", file=sys.stderr)
            continue
        samples: defaultdict[str, list[float]] = defaultdict(list)
        # In this order, a drift in the machine's speed affects both alike.
        for switch in (Switch.OFF, Switch.VARIABLE, Switch.VARIABLE, Switch.OFF):
            with started(name, switch, steps=STEPS) as job:
                ends = list(map(max, zip(*(r.step_ends for r in job.reports()), strict=True)))
            samples[f"first/{switch.name}"].append(ends[0])
            samples[f"step/{switch.name}"] += [b - a for a, b in itertools.pairwise(ends[WARM_UP:])]
        steps = medians(samples)
        yield Comparison(
            f"a step of {name}", steps["step/VARIABLE"], Peer.TORCH, steps["step/OFF"], target=1
        )
        # The shorter one, since the very first start also compiles bytecode and extensions.
        ours, theirs = min(samples["first/VARIABLE"]), min(samples["first/OFF"])
        yield Comparison(f"{name} up to the end of step 1", ours, Peer.TORCH, theirs)


def import_cost() -> Iterator[Row]:
    """Times what an installed rankmesh adds to `import torch` without RANKMESH_ENABLE."""
    times = measure(sys.executable, HERE / "import_cost.py")
    yield Budget("time added to import torch", times["installed"] - times["absent"], limit=5e-3)
