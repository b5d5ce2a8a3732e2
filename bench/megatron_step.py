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
    losses: list[float]  # one for each step on the last pipeline stage, and empty elsewhere
    weights: float  # a checksum of this rank's weights after training
    cost: dict[str, int]  # the simulator's counts, which are empty on a real GPU


def run(contender: str, layout: Layout) -> list[Outcome]:
    """Trains on the groups of one of the CONTENDERS, and returns each rank's outcome."""

    def be_rank(_rank: int) -> Outcome:
        os.environ |= {"TORCHDYNAMO_DISABLE": "1", "CUDA_DEVICE_MAX_CONNECTIONS": "1"}
        warnings.simplefilter("ignore")
        from megatron_rank import run_rank

        return run_rank(contender, layout)

    # Most of Megatron's imports do not start CUDA, so do them once, before the fork.
    for module in ("torch._dynamo", "torch.distributed.checkpoint", "torch.distributed.fsdp"):
        importlib.import_module(module)
    return on_ranks(RANKS, be_rank, limit=300)
