"""One rank of torchtitan's own trainer, on the CPU: torchtitan_train.py stock|rankmesh ARG..."""

import contextlib
import json
import runpy
import sys

import torch
import torchtitan_on_cpu

import rankmesh


def record_losses():
    """Its log rounds them."""
    from torchtitan.components.metrics import MetricsProcessor

    steps, log = [], MetricsProcessor.log

    def recording(self, step, loss, largest_loss, grad_norm, **others):
        steps.append([loss, grad_norm])
        log(self, step, loss, largest_loss, grad_norm, **others)

    MetricsProcessor.log = recording
    return steps


contender = sys.argv.pop(1)
torchtitan_on_cpu.pass_for_an_accelerator()
report = {"steps": record_losses()}
with contextlib.ExitStack() as stack:
    if contender == "rankmesh":
        pgs = stack.enter_context(rankmesh.init())
        pgs.world.torch()
        destroy = torch.distributed.destroy_process_group

        def note_use_and_destroy(*group):
            report.setdefault("used", sorted(pgs.stats()))
            destroy(*group)

        torch.distributed.destroy_process_group = note_use_and_destroy
    else:
        torchtitan_on_cpu.avoid_premul_sum()
    runpy.run_module("torchtitan.train", run_name="__main__")
print("REPORT", json.dumps(report))
