"""What the training programs in this folder share: their flags, their data and their report.

They are ordinary programs, which know only torch and their framework. framework_jobs.py runs them.
"""

import argparse
import json
import time
from pathlib import Path

import torch
import torch.distributed as dist

ON_CPU = torch.version.cuda is None
BACKEND = "gloo" if ON_CPU else "nccl"
WIDTH = 64
BATCH = 4


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(allow_abbrev=False)
    flags.add_argument("--steps", type=int, required=True)
    flags.add_argument("--reports", type=Path, required=True, help="a folder for the ranks' files")
    flags.add_argument("--stalling-rank", type=int, help="this rank hangs after step 2")
    flags.add_argument("--timeout", type=int, default=600, help="of a collective, in seconds")
    return flags


def perceptron() -> torch.nn.Module:
    torch.manual_seed(0)
    blocks = [(torch.nn.Linear(WIDTH, WIDTH), torch.nn.Tanh()) for _ in range(4)]
    return torch.nn.Sequential(*(layer for block in blocks for layer in block))


def samples(steps: int, ranks: int) -> torch.utils.data.TensorDataset:
    """Inputs that all differ, with targets that a perceptron learns within a few steps."""
    inputs = torch.randn(steps * ranks * BATCH, WIDTH, generator=torch.Generator().manual_seed(1))
    return torch.utils.data.TensorDataset(inputs, inputs / 10 + 0.5)


class Progress:
    """Records one rank's steps, and writes them to RANK.json after the last."""

    def __init__(self, flags: argparse.Namespace) -> None:
        self.flags = flags
        self.losses: list[float] = []
        self.step_ends: list[float] = []

    def end_step(self, loss: float) -> None:
        self.losses.append(loss)
        self.step_ends.append(time.monotonic())
        if len(self.losses) == 2 and dist.get_rank() == self.flags.stalling_rank:
            (self.flags.reports / "stalled").touch()
            time.sleep(3600)
        if len(self.losses) == self.flags.steps:
            self._write()

    def _write(self) -> None:
        assert dist.group.WORLD is not None
        groups = dist.distributed_c10d._world.pg_names
        report = {
            "losses": self.losses,
            "step_ends": self.step_ends,
            "world": dist.group.WORLD.group_name,
            "groups": [group.group_name for group in groups if dist.get_backend(group) != "fake"],
        }
        (self.flags.reports / f"{dist.get_rank()}.json").write_text(json.dumps(report))
