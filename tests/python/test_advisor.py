"""`rankmesh.advise` and `rankmesh.estimate`."""

import json
import subprocess
from pathlib import Path
from typing import Any

import pytest

import rankmesh

MIXTRAL = Path(__file__).parents[2] / "configs/models/mixtral_8x7b.json"
JOB: dict[str, Any] = {"gpu": "H200", "gpus": 32, "seq_length": 4096, "global_batch": 64, "ep": 8}


def test_advice_is_the_commands() -> None:
    options = [f"--{name.replace('_', '-')}={value}" for name, value in JOB.items()]
    printed = subprocess.check_output(
        ["rankmesh", "advise", "--json", "--model", MIXTRAL, *options]
    )
    advice = rankmesh.advise(MIXTRAL, **JOB)
    assert advice == json.loads(printed)
    assert advice == rankmesh.advise(json.loads(MIXTRAL.read_text()), **JOB)
    assert rankmesh.plan(advice["layouts"][0]["spec"]).mesh().sizes().ep == 8


def test_bad_input_raises() -> None:
    with pytest.raises(rankmesh.SpecError, match="model_type is 'mamba'"):
        rankmesh.advise({"model_type": "mamba"}, **JOB)
    with pytest.raises(rankmesh.ArgumentError, match="did you mean 'H100'"):
        rankmesh.advise(MIXTRAL, **JOB | {"gpu": "H10O"})
    with pytest.raises(rankmesh.SpecError, match="gpu is missing"):
        rankmesh.estimate({})


def test_a_nan_is_an_absent_field() -> None:
    run = {
        "framework": "nanotron",
        "gpu": "A100",
        "layers": 2,
        "hidden": 64,
        "heads": 2,
        "seq_len": 8,
    }
    assert rankmesh.estimate(run)["fits"]
    assert rankmesh.estimate(run | {"vocab": float("nan")}) == rankmesh.estimate(run)
