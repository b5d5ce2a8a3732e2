"""One rank of torchtitan's own trainer, on the CPU: torchtitan_train.py stock|rankmesh ARG..."""

import contextlib
import json
import runpy
import sys
from collections import defaultdict
from types import SimpleNamespace

import torch
from torch.distributed.fsdp._fully_shard import _fsdp_collectives

import rankmesh


def pass_for_an_accelerator():
    """torchtitan asks its device for a name and for figures of its memory."""
    torch._utils._get_available_device_type = lambda: "cpu"
    vars(torch.cpu).update(
        get_device_name=lambda device: "cpu",
        get_device_properties=lambda device: SimpleNamespace(total_memory=1 << 30),
        memory_stats=lambda device: defaultdict(int),
        reset_peak_memory_stats=lambda: None,
        empty_cache=lambda: None,
        current_device=lambda: 0,
    )


class ReduceOpOfGloo:
    """Stock Gloo lacks PREMUL_SUM, and torchtitan's factor makes that a plain sum."""

    SUM = torch.distributed.ReduceOp.SUM
    AVG = torch.distributed.ReduceOp.AVG

    @classmethod
    def PREMUL_SUM(cls, factor):
        assert factor == 1
        return cls.SUM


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
pass_for_an_accelerator()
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
        _fsdp_collectives.ReduceOp = ReduceOpOfGloo
    runpy.run_module("torchtitan.train", run_name="__main__")
print("REPORT", json.dumps(report))
