"""Runs torchtitan's own trainer. Flags that progress.py does not know go to torchtitan."""

import runpy
import sys
from typing import Any

import progress
import torchtitan_on_cpu

# torchtitan reads sys.argv while it is imported.
flags, sys.argv[1:] = progress.parser().parse_known_args()
sys.argv += [f"--training.steps={flags.steps}", f"--comm.train_timeout_seconds={flags.timeout}"]
if progress.ON_CPU:
    torchtitan_on_cpu.pass_for_an_accelerator()
    torchtitan_on_cpu.avoid_premul_sum()

from torchtitan.components.metrics import MetricsProcessor  # noqa: E402

steps, log = progress.Progress(flags), MetricsProcessor.log


def record_and_log(self: object, step: int, loss: float, *figures: Any, **others: Any) -> None:
    log(self, step, loss, *figures, **others)  # It rounds the loss.
    steps.end_step(loss)


MetricsProcessor.log = record_and_log
runpy.run_module("torchtitan.train", run_name="__main__")
