"""`rankmesh estimate`."""

import json
from collections.abc import Callable
from subprocess import CompletedProcess
from typing import Any

import pytest

Command = Callable[..., CompletedProcess[str]]

# A run that MooreThreads published with SimuMax, under the Apache License 2.0.
SIMUMAX = {
    "source": "simumax", "framework": "Megatron-LM", "gpu": "B200", "gpus": 8, "precision": "bf16",
    "layers": 12, "hidden": 8192, "ffn": 28672, "heads": 64, "kv_heads": 8, "vocab": 128256,
    "gated_mlp": True, "tied_embeddings": False, "seq_len": 4096, "micro_batch": 1,
    "global_batch": 32, "tp": 2, "pp": 1, "vpp": 1, "cp": 1, "ep": 1, "sequence_parallel": True,
    "sharding": "optimizer", "recompute": "none",
}  # fmt: skip
SIMUMAX_OUTCOME = {"status": "ok", "step_s": 1.387, "peak_allocated_gib": 60.68}

# A run from Hugging Face's Ultra-Scale Playbook.
PLAYBOOK = SIMUMAX | {
    "source": "playbook", "framework": "nanotron", "gpu": "H100-80GB", "layers": 32, "hidden": 4096,
    "ffn": 14336, "heads": 32, "kv_heads": 32, "vocab": 131072, "global_batch": 256, "tp": 4,
    "sharding": "none",
}  # fmt: skip


def estimate(rankmesh: Command, *runs: dict[str, Any]) -> tuple[list[Any], str]:
    result = rankmesh("estimate", "-", input="".join(json.dumps(run) + "\n" for run in runs))
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()], result.stderr


def test_published_runs_are_predicted(rankmesh: Command) -> None:
    lines, errors = estimate(rankmesh, SIMUMAX, PLAYBOOK, PLAYBOOK | {"micro_batch": 4})
    assert lines[0]["peak_allocated_gib"] == pytest.approx(60.68, rel=0.005)
    assert lines[0]["step_s"] == pytest.approx(1.387, rel=0.05)
    assert lines[1]["step_s"] == pytest.approx(20.91, rel=0.1)
    assert [line["fits"] for line in lines] == [True, True, False]
    assert (lines[0]["assumed"], errors) == ({}, "")


def test_an_outcome_never_changes_a_prediction(rankmesh: Command) -> None:
    run = PLAYBOOK | {"pp": 2}
    outcomes = [
        SIMUMAX_OUTCOME | {"memory_rank": "last", "peak_reserved_gib": 1, "resident_gib": 1},
        {"status": "oom", "extra": {"oom_in_log": True, "local_params": "1G"}},
        {"status": "error", "tokens_per_s_per_gpu": 5, "tflops_per_gpu": 1, "mfu": 0.1},
    ]
    (plain, *others), _ = estimate(rankmesh, run, *(run | outcome for outcome in outcomes))
    assert [{key: line[key] for key in plain} for line in others] == [plain] * 3


def test_errors_are_reported(rankmesh: Command) -> None:
    other = SIMUMAX | {"tp": 8}
    (first, second), _ = estimate(rankmesh, SIMUMAX, other)
    assert first["step_s"] < second["step_s"]
    lines, errors = estimate(
        rankmesh,
        SIMUMAX | {"status": "ok", "step_s": 2 * first["step_s"]},
        other
        | {
            "status": "ok",
            "step_s": first["step_s"],
            "peak_allocated_gib": second["peak_allocated_gib"] / 1.1,
        },
        SIMUMAX | {"tp": 4, "recompute": "full", "status": "oom"},
    )
    assert lines[0]["step_error"] == pytest.approx(-0.5)
    assert "peak memory, 1 runs: median 10.00%" in errors
    assert "fits, 3 runs: 66.7% right; 1 of the 1 that ran out were said to fit" in errors
    assert "0 ran out of memory; slower than the best by median 100.00%" in errors


def test_what_is_absent_is_assumed_and_listed(rankmesh: Command) -> None:
    vague = {key: value for key, value in SIMUMAX.items() if key not in ("vocab", "kv_heads")}
    (line,), errors = estimate(rankmesh, vague | SIMUMAX_OUTCOME)
    assert line["assumed"] == {"vocab": "131072", "kv_heads": "64"}
    assert "with sizes assumed" in errors


def test_megatrons_flags_count(rankmesh: Command) -> None:
    def with_flags(flags: dict[str, object]) -> dict[str, Any]:
        return SIMUMAX | {"pp": 2, "extra": {"flags": flags}}

    (even, uneven, unfused), _ = estimate(
        rankmesh,
        with_flags({}),
        with_flags({"pipeline-model-parallel-layout": "Et*9|t*3L"}),
        with_flags({"attention-backend": "unfused"}),
    )
    assert uneven["first_stage_allocated_gib"] > even["first_stage_allocated_gib"]
    assert uneven["last_stage_allocated_gib"] < even["last_stage_allocated_gib"]
    assert unfused["memory_gib"]["activations"] > 2 * even["memory_gib"]["activations"]


def test_a_bad_line_is_named_and_keeps_its_place(rankmesh: Command) -> None:
    changes = [{}, {"gpu": "TPU"}, {"dp": 3}, {"hidden": None}, {"tp": 2.0}]
    text = "\ufeff" + "".join(json.dumps(SIMUMAX | change) + "\r\n" for change in changes)
    result = rankmesh("estimate", "-", input=text + "\r\n{oops")
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.returncode == 2
    assert lines[0] == lines[4]
    assert lines[0]["fits"]
    for line, message in [
        (1, "gpu is 'TPU'"),
        (2, "x dp is 6"),
        (3, "hidden is missing"),
        (5, "-:7:1: this line is not valid JSON"),
    ]:
        assert message in lines[line]["error"]
        assert message in result.stderr


def test_a_file_without_runs_is_refused(rankmesh: Command) -> None:
    for file, message in [
        ("-", "has no runs"),
        ("absent.jsonl", "No such file"),
        (".", "cannot read"),
    ]:
        result = rankmesh("estimate", file, input="")
        assert result.returncode == 2
        assert message in result.stderr
