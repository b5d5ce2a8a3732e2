"""What torchtitan's trainer needs in order to run on the CPU."""

from collections import defaultdict
from types import SimpleNamespace

import torch
from torch.distributed.fsdp._fully_shard import _fsdp_collectives


def pass_for_an_accelerator() -> None:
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


class _ReduceOpOfGloo:
    SUM = torch.distributed.ReduceOp.SUM
    AVG = torch.distributed.ReduceOp.AVG

    @classmethod
    def PREMUL_SUM(cls, factor: float) -> object:
        assert factor == 1
        return cls.SUM


def avoid_premul_sum() -> None:
    """Stock Gloo lacks PREMUL_SUM, and torchtitan's factor makes that a plain sum."""
    vars(_fsdp_collectives)["ReduceOp"] = _ReduceOpOfGloo
