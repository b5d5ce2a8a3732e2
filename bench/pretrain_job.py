"""Runs pretrain.py on several ranks, either on stock torch or under rankmesh.megatron.

The ranks are forked from one process that has done the imports, so that no time includes them.
"""

import contextlib
import ctypes
import dataclasses
import gc
import importlib
import json
import os
import re
import runpy
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from gpu_ranks import SIMULATED, ledger, on_ranks

import rankmesh

SCRIPT = Path(__file__).with_name("pretrain.py")
ON_CPU = torch.version.cuda is None
# The last two lines turn off the features that need Transformer Engine or Apex.
_FLAGS = """
    --num-layers 4 --hidden-size 32 --num-attention-heads 4 --seq-length 8
    --max-position-embeddings 8 --tokenizer-type NullTokenizer --vocab-size 64
    --make-vocab-size-divisible-by 8 --micro-batch-size 1 --global-batch-size 4 --train-iters 4
    --lr 0.01 --lr-decay-style constant --eval-iters 0 --eval-interval 1000 --num-workers 0
    --transformer-impl local --no-persist-layer-norm --no-gradient-accumulation-fusion
    --no-masked-softmax-fusion --no-rope-fusion
"""
FLAGS = (_FLAGS + ("--distributed-backend gloo --use-cpu-initialization" if ON_CPU else "")).split()
VARIABLES = {"CUDA_DEVICE_MAX_CONNECTIONS": "1", "OMP_NUM_THREADS": "1"}


@dataclasses.dataclass
class Outcome:
    """What one rank reported, and the resources that it held at the end."""

    losses: list[float]  # empty except on the last pipeline stage
    step_ends: list[float]  # in seconds since the first rank was started
    communicators: int
    threads: int
    descriptors: int


def run(
    contender: str, ranks: int, *flags: object, variables: Mapping[str, str] = {}
) -> list[Outcome]:
    """Runs the job, and returns each rank's outcome. `flags` override those in FLAGS.

    `contender` is "megatron" for stock torch, "rankmesh", or "suspending". The last is rankmesh
    with its groups suspended and resumed after each step.
    """
    result = subprocess.run(
        [sys.executable, __file__, contender, str(ranks), *FLAGS, *map(str, flags)],
        env=os.environ | VARIABLES | dict(variables),
        capture_output=True,
        text=True,
    )
    if result.returncode != 0:
        raise RuntimeError(f"{contender} failed:\n{result.stderr}")
    start, held = json.loads(result.stdout.rpartition("HELD")[2])
    return [
        Outcome(report["losses"], [end - start for end in report["step_ends"]], *own)
        for report, own in zip(reports_in(result.stdout), held, strict=True)
    ]


def reports_in(output: str) -> list[dict[str, Any]]:
    """Returns the reports that pretrain.py printed, in rank order."""
    reports = [json.loads(text.splitlines()[0]) for text in output.split("REPORT ")[1:]]
    return sorted(reports, key=lambda report: report["rank"])


def _threads() -> list[str]:
    names = []
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError):  # The thread may have ended since it was listed.
            names.append(Path("/proc/self/task", thread, "comm").read_text().strip())
    return names


def _communicators(contender: str) -> int:
    if SIMULATED:
        return len(ledger()["made"])
    # Count Gloo backends by their worker threads. Stock torch gives each two, and rankmesh one.
    on_gloo = _threads().count("pt_gloo_runloop") // (2 if contender == "megatron" else 1)
    shared = set(re.findall(r"memfd:rankmesh-\w+", Path("/proc/self/maps").read_text()))
    return on_gloo + len(shared)


def _suspend_after_each_step() -> None:
    def step_and_pause(*arguments: object, **options: object) -> object:
        result = train_step(*arguments, **options)
        rankmesh.megatron.groups().suspend()
        if SIMULATED and ledger()["communicators"] != ledger()["suspended"]:
            raise RuntimeError("a communicator still holds its memory")
        rankmesh.megatron.groups().resume()
        return result

    importlib.import_module("pretrain")
    training = vars(importlib.import_module("megatron.training.training"))
    train_step, training["train_step"] = training["train_step"], step_and_pause


def _be_rank(contender: str, flags: list[str]) -> tuple[int, int, int]:
    if not ON_CPU:
        os.environ["LOCAL_RANK"] = str(torch.cuda.current_device())  # Ranks may share a GPU.
    if contender == "suspending":
        _suspend_after_each_step()
    sys.argv = [str(SCRIPT), *flags]
    runpy.run_path(str(SCRIPT), run_name="__main__")
    return _communicators(contender), len(_threads()), len(os.listdir("/proc/self/fd"))


def _main(contender: str, ranks: str, *flags: str) -> None:
    if contender != "megatron":
        rankmesh.megatron.install()  # `-m rankmesh.megatron` also does this before the imports.
    # With a GPU, importing Megatron starts CUDA, which does not survive a fork. Import only torch.
    for module in ["pretrain"] if ON_CPU else ["torch._dynamo", "torch.distributed.fsdp"]:
        importlib.import_module(module)
    # Megatron runs the garbage collector, which would make each rank copy the pages that it shares.
    gc.freeze()
    # Turn DNS off for all contenders, or c10d would look up every connection to the store.
    ctypes.CDLL(None)["__nss_configure_lookup"](b"hosts", b"files")
    start = time.monotonic()
    held = on_ranks(int(ranks), lambda _: _be_rank(contender, list(flags)), limit=400)
    print("HELD", json.dumps([start, held]))


if __name__ == "__main__":
    _main(*sys.argv[1:])
