"""The real frameworks accept a seeded sample of the layouts that `rankmesh advise` offers."""

import json
import os
import random
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

HERE = Path(__file__).parent
GLOBAL_BATCH = 384
GATED = "--swiglu --untie-embeddings-and-output-weights --disable-bias-linear"
MODELS = {
    "gpt": "--num-layers 24 --hidden-size 3072 --num-attention-heads 24",
    "llama": f"--num-layers 80 --hidden-size 8192 --ffn-hidden-size 28672 --num-attention-heads 64 "
    f"--group-query-attention --num-query-groups 8 {GATED}",
    "mixtral": f"--num-layers 32 --hidden-size 4096 --ffn-hidden-size 14336 --num-experts 8 "
    f"--num-attention-heads 32 --group-query-attention --num-query-groups 8 {GATED}",
    "deepseek": f"--num-layers 61 --hidden-size 2048 --ffn-hidden-size 6144 "
    "--num-attention-heads 32 --multi-latent-attention --q-lora-rank 768 --kv-lora-rank 256 "
    f"--moe-ffn-hidden-size 768 --moe-shared-expert-intermediate-size 768 --mtp-num-layers 1 "
    f"--num-experts 64 --moe-layer-freq [0]*3+[1]*58 {GATED}",
}
REST = (
    "--vocab-size 32000 --max-position-embeddings 8192 --position-embedding-type rope "
    "--tokenizer-type NullTokenizer --mock-data --train-iters 1 --lr 1e-4 --no-rope-fusion"
)


def model_flags(model: str) -> list[str]:
    return f"{MODELS[model]} {REST}".split()


def sample(framework: str, count: int) -> list[dict[str, Any]]:
    """Draws `count` layouts for each model and number of GPUs, from all those that fit."""
    chance, drawn = random.Random(34), []
    for model in MODELS:
        for gpus in (48, 128):
            job = f"--gpu B200 --gpus {gpus} --seq-length 8192 --global-batch {GLOBAL_BATCH}"
            job += f" --framework {framework} --micro-batch {chance.choice([1, 2])} --top 100000"
            command = ["rankmesh", "advise", "--json", *job.split(), "--", *model_flags(model)]
            layouts = json.loads(subprocess.check_output(command))["layouts"]
            drawn += [
                each | {"gpus": gpus, "model": model} for each in chance.choices(layouts, k=count)
            ]
    return drawn


def reports(script: str, layouts: list[dict[str, Any]], variables: dict[str, str]) -> list[Any]:
    printed = subprocess.check_output(
        [sys.executable, HERE / script],
        input=json.dumps(layouts),
        text=True,
        env=os.environ | variables,
    )
    return [json.loads(line[7:]) for line in printed.splitlines() if line.startswith("REPORT")]


@pytest.mark.parametrize("count", [3, pytest.param(60, marks=pytest.mark.lengthy)])
def test_megatron_accepts(megatron_path: dict[str, str], count: int) -> None:
    layouts = sample("megatron", count)
    for layout in layouts:
        layout["flags"] += model_flags(layout["model"])
    # This shows that the checks can fail.
    uneven = ["--pipeline-model-parallel-size=3", "--seq-length=8192", "--micro-batch-size=1"]
    refused = {"gpus": 3, "flags": uneven + model_flags("llama")}
    refusal, *derived = reports("megatron_accepts.py", [refused, *layouts], megatron_path)
    assert "divisible" in refusal["error"]
    for layout, report in zip(layouts, derived, strict=True):
        assert report == {size: layout[size] for size in ("tp", "pp", "vpp", "cp", "ep", "dp")} | {
            "layers": int(MODELS[layout["model"]].split()[1]),
            "micro_batches": GLOBAL_BATCH // layout["dp"] // layout["micro_batch"],
        }, " ".join(layout["flags"])


@pytest.mark.lengthy
def test_torchtitan_accepts(environment: Callable[[str], Path]) -> None:
    layouts = sample("torchtitan", 5)
    path = {"PYTHONPATH": f"{environment('torchtitan')}:{os.environ['PYTHONPATH']}"}
    assert reports("torchtitan_accepts.py", layouts, path) == [
        {size: layout[size] for size in ("tp", "pp", "cp", "ep", "dp")} for layout in layouts
    ]
