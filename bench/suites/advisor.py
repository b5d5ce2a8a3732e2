"""How long `rankmesh advise` takes to search a very large job."""

import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from rows import Budget, Row

DEEPSEEK = Path(__file__).parents[2] / "configs/models/deepseek_v3.json"


def _seconds_to_search(gpu: str) -> float:
    job = f"--gpu {gpu} --gpus 16384 --seq-length 4096 --global-batch 16384 --json"
    start = time.perf_counter()
    subprocess.check_output(["rankmesh", "advise", "--model", str(DEEPSEEK), *job.split()])
    return time.perf_counter() - start


def advise() -> Iterator[Row]:
    """Times the whole command. A GB200's large domain allows the most layouts."""
    for gpu in ("H100", "GB200"):
        seconds = statistics.median(_seconds_to_search(gpu) for _ in range(5))
        yield Budget(f"searching DeepSeek-V3 on 16,384 {gpu}", seconds, limit=1)
