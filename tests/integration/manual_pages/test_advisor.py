"""The examples of docs/advisor.md."""

import json
from pathlib import Path
from typing import Any

import pytest
from manual import ROOT, example, runs

import rankmesh

FILES = {"runs.jsonl": example("advisor", "json_1")}


@runs("yaml_1")
def test_the_gpu_file_replaces_the_keys_that_it_has(tmp_path: Path) -> None:
    file = tmp_path / "a100_40gb.yaml"
    file.write_text(example("advisor", "yaml_1"))
    model = ROOT / "configs/models/mixtral_8x7b.json"
    advice = rankmesh.advise(model, gpu=file, gpus=64, seq_length=4096, global_batch=64)
    assert advice["gpu_memory_gib"] == 39.4
    assert advice["layouts"][0]["spec"]["cluster"] == {"ranks_per_node": 4}


@runs("json_1")
def test_the_run_is_predicted() -> None:
    assert abs(rankmesh.estimate(json.loads(FILES["runs.jsonl"]))["memory_error"]) < 0.005


@runs("python_1")
def test_the_best_layout_has_a_plan(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(ROOT)
    names: dict[str, Any] = {}
    exec(example("advisor", "python_1"), names)
    assert len(names["plan"].group_of("ep", 0)) == 8
