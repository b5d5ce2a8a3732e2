"""Trains Megatron-Core's GPT on GPUs, on the groups of its own initialiser and on rankmesh's."""

import dataclasses
import importlib
import os
import warnings

from gpu_ranks import on_ranks

RANKS = 8
CONTENDERS = ("megatron", "rankmesh", "rankmesh, shared")


@dataclasses.dataclass(frozen=True)
class Layout:
    tp: int
    pp: int
    ep: int = 1


# Experts with tp need sequence parallelism, and that needs Transformer Engine or Apex.
LAYOUTS = {"tp 2 x pp 2 x dp 2": Layout(tp=2, pp=2), "pp 2 x dp 4, ep 2": Layout(1, 2, ep=2)}


@dataclasses.dataclass
class Outcome:
    losses: list[float]  # on the last stage
    weights: float  # a checksum
    cost: dict[str, int]  # on simulated GPUs


def run(contender: str, layout: Layout) -> list[Outcome]:
    """Each rank's outcome."""

    def be_rank(_rank: int) -> Outcome:
        os.environ |= {"TORCHDYNAMO_DISABLE": "1", "CUDA_DEVICE_MAX_CONNECTIONS": "1"}
        warnings.simplefilter("ignore")
        from megatron_rank import run_rank

        return run_rank(contender, layout)

    # Most of what Megatron imports can be shared.
    for module in ("torch._dynamo", "torch.distributed.checkpoint", "torch.distributed.fsdp"):
        importlib.import_module(module)
    return on_ranks(RANKS, be_rank, limit=300)
