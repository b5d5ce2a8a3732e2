"""Times the last step of `import torch`, in which it loads its extensions.

That is the only step that an installed rankmesh changes. A whole import varies by far more than
the step takes, so the step is postponed, and then timed in a new forked process for each sample.
"""

import importlib
import json
import multiprocessing
import os
import sys
import time
from collections import defaultdict
from importlib import metadata

TURNS = 21
FOLDER = os.path.join(os.environ["RANKMESH_BUILT"], "python/site")


def load_extensions(has_rankmesh: bool) -> float:
    """Does what torch does, with or without rankmesh on Python's path, and returns the time."""
    if not has_rankmesh:
        sys.path.remove(FOLDER)
    start = time.perf_counter()
    for extension in metadata.entry_points(group="torch.backends"):
        extension.load()()
    seconds = time.perf_counter() - start
    assert ("rankmesh_enable" in sys.modules) == has_rankmesh
    return seconds


if __name__ == "__main__":
    os.environ.pop("RANKMESH_ENABLE", None)
    os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    importlib.import_module("torch")
    samples = defaultdict(list)
    for case in ["installed", "absent"] * TURNS:
        with multiprocessing.get_context("fork").Pool(1) as pool:
            samples[case].append(pool.apply(load_extensions, [case == "installed"]))
    print("SAMPLES", json.dumps(samples))
