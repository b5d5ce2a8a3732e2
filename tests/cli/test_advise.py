"""`rankmesh advise` and `rankmesh plan --model`."""

import json
import shlex
from collections.abc import Callable
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

import pytest

Command = Callable[..., CompletedProcess[str]]
MODELS = Path(__file__).parents[2] / "configs/models"
LLAMA = MODELS / "llama3_70b.json"
BATCH = ["--seq-length", "8192", "--global-batch", "128"]
JOB = ["--gpu", "H100", "--gpus", "64", *BATCH]
LLAMA_FLAGS = shlex.split(
    "--num-layers 80 --hidden-size 8192 --ffn-hidden-size 28672 --num-attention-heads 64 --swiglu "
    "--group-query-attention --num-query-groups 8 --untie-embeddings-and-output-weights "
    "--vocab-size 128256 --lr 1e-4"
)


def advice(rankmesh: Command, *arguments: object) -> Any:
    result = rankmesh("advise", "--json", *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_layouts_fit_and_their_parts_add_up(rankmesh: Command) -> None:
    layouts = advice(rankmesh, "--model", LLAMA, *JOB)["layouts"]
    assert len(layouts) > 10
    assert layouts == sorted(layouts, key=lambda layout: layout["step_s"])
    for layout in layouts:
        assert layout["tp"] * layout["cp"] * layout["dp"] * layout["pp"] == 64
        assert layout["peak_allocated_gib"] < layout["total_gib"] < 80
        assert sum(layout["memory_gib"].values()) == pytest.approx(layout["total_gib"])
        assert sum(layout["time_s"].values()) == pytest.approx(layout["step_s"])
        assert layout["tokens_per_s"] == pytest.approx(128 * 8192 / layout["step_s"])


def test_every_form_of_a_model_gives_the_same_advice(rankmesh: Command, tmp_path: Path) -> None:
    expected = advice(rankmesh, "--model", LLAMA, *JOB)
    assert advice(rankmesh, *JOB, "--", *LLAMA_FLAGS) == expected

    saved_on_windows = "\ufeff" + LLAMA.read_text().replace("\n", "\r\n")
    (tmp_path / "config.json").write_bytes(saved_on_windows.encode())
    assert advice(rankmesh, "--model", tmp_path, *JOB) == expected

    file = tmp_path / "megatron.yaml"
    file.write_text(
        "model: {num_layers: 80, hidden_size: 8192, ffn_hidden_size: 28672, num_query_groups: 8,\n"
        "  num_attention_heads: 64, gated_linear_unit: true, tensor_model_parallel_size: 2,\n"
        "  share_embeddings_and_output_weights: false}"
    )
    assert advice(rankmesh, "--model", file, *JOB, "--", "--vocab-size", "128256") == expected


@pytest.mark.parametrize("framework", ["megatron", "torchtitan", "nanotron"])
def test_plan_gives_the_same_figures_for_the_written_spec(
    rankmesh: Command, tmp_path: Path, framework: str
) -> None:
    spec, options = tmp_path / "mesh.yaml", ["--model", LLAMA, "--framework", framework]
    chosen = advice(rankmesh, *options, *JOB, "--choose", "3", "-o", spec)["layouts"][2]
    options += [
        f"--{key.replace('_', '-')}={chosen[key]}"
        for key in ("micro_batch", "recompute", "sharding")
    ]
    result = rankmesh("plan", spec, "--json", "--gpu", "H100", *BATCH, *options)
    assert "warning" not in result.stderr
    del chosen["spec"], chosen["flags"]
    figures = json.loads(result.stdout)["estimate"]
    if figures["vpp"] == chosen["vpp"]:
        assert figures == chosen
    else:  # torchtitan's spec leaves the interleaving open.
        assert framework == "torchtitan"
        assert figures["step_s"] < chosen["step_s"]


def test_the_printed_flags_import_as_the_same_layout(rankmesh: Command) -> None:
    job = [
        "--model",
        MODELS / "deepseek_v3.json",
        "--gpu",
        "B200",
        "--gpus",
        "512",
        *BATCH,
        "--pp=8",
        "--vpp=2",
    ]
    best = advice(rankmesh, *job)["layouts"][0]
    flags = shlex.split(rankmesh("advise", *job).stdout.splitlines()[-1])
    assert flags == best["flags"]
    assert "Et*3|(t*4|)*14t*2mL" in flags
    imported = rankmesh("import", "--", *flags).stdout
    for size in ("tp", "pp", "vpp", "ep"):
        assert f" {size}: {best[size]}\n" in imported


def test_when_nothing_fits_it_says_what_would(rankmesh: Command) -> None:
    job = ["advise", "--model", LLAMA, *JOB, "--dp", "64", "--sharding", "none"]
    result = rankmesh(*job)
    assert result.returncode == 1
    assert "out of memory: it needs" in result.stdout
    report = json.loads(rankmesh(*job, "--json").stdout)
    assert report["layouts"] == []
    assert "leaving sharding to the search" in report["would_fit"]


def test_a_gpu_of_your_own(rankmesh: Command, tmp_path: Path) -> None:
    file = tmp_path / "small.yaml"
    file.write_text("like: H100\nmemory_gib: 40\n")
    layouts = advice(rankmesh, "--model", LLAMA, *JOB[2:], "--gpu", file)["layouts"]
    assert 35 < max(layout["total_gib"] for layout in layouts) <= 40
    for text, message in [
        ("like: H100\nmemory: 40", "small.yaml:2:1: unknown key 'memory'"),
        ("like: H100\nmemory_gib: 40 GiB", "memory_gib is '40 GiB', which is not a number"),
        ("like: H100\nmatmul_efficiency: 60", "write 60% as 0.6"),
        ("memory_gib: 40", "tflops is missing"),
    ]:
        file.write_text(text)
        result = rankmesh("advise", "--model", LLAMA, *JOB[2:], "--gpu", file)
        assert result.returncode == 2
        assert message in result.stderr


def test_bandwidths_come_from_a_real_check(
    rankmesh: Command, spec: Callable[[str], str], tmp_path: Path
) -> None:
    mesh = spec("{world_size: 4, mesh: {tp: 2}, cluster: {ranks_per_node: 2}}")
    report = tmp_path / "check.json"
    report.write_text(rankmesh("check", mesh, "--simulate-nodes", "--json", "--bytes=65536").stdout)
    job = ["--model", LLAMA, *JOB, "--tp=8", "--pp=4"]
    measured = advice(rankmesh, *job, "--cluster", report)
    assert "not measured" not in measured["notes"][0]
    assert measured["layouts"][0]["step_s"] > 2 * advice(rankmesh, *job)["layouts"][0]["step_s"]
    result = rankmesh("advise", *job, "--cluster", LLAMA)
    assert result.returncode == 2
    assert "not a report of a check" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give the model"),
        (["--model", "absent.json"], "absent.json"),
        (["--model", LLAMA, "--tp", "0"], "--tp is '0', which is not a whole number"),
        (["--model", LLAMA, "--recompute", "ful"], "did you mean 'full'"),
        (["--model", LLAMA, "--framework", "jax"], "no profile of the framework 'jax'"),
        (["--model", LLAMA, "--choose", "99999"], "layouts fit"),
        (["--model", MODELS / "mixtral_8x7b.json", "--framework", "nanotron"], "neither experts"),
        (["--", *LLAMA_FLAGS[:-4]], "the vocabulary's size is missing"),
    ],
)
def test_bad_input_is_named(rankmesh: Command, arguments: list[object], message: str) -> None:
    result = rankmesh("advise", *JOB, *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_the_model_is_not_overwritten(rankmesh: Command, tmp_path: Path) -> None:
    model = tmp_path / "config.json"
    model.write_text(LLAMA.read_text())
    assert "is an input" in rankmesh("advise", "--model", model, *JOB, "-o", model).stderr
    assert model.read_text() == LLAMA.read_text()


@pytest.mark.parametrize(
    ("mesh", "job", "warning"),
    [
        ("{world_size: 64}", True, "will not fit in memory"),
        (
            "{world_size: 96, mesh: {tp: 8, pp: 3}}",
            False,
            "pp = 3 does not divide the number of layers, 80",
        ),
        (
            "{world_size: 96, mesh: {tp: 8, pp: 4}}",
            True,
            "= 3 does not divide the global batch, 128",
        ),
        ("{world_size: 64, mesh: {tp: 16}}", False, "the number of key-value heads, 8"),
    ],
)
def test_plan_warns(
    rankmesh: Command, spec: Callable[[str], str], mesh: str, job: bool, warning: str
) -> None:
    result = rankmesh("plan", spec(mesh), "--model", LLAMA, *(["--gpu", "H100", *BATCH] * job))
    assert result.returncode == 0
    assert result.stderr.count("warning") == 1
    assert warning in result.stderr


@pytest.mark.parametrize(
    ("mesh", "crossing"),
    [
        ("{ep: 8}", []),
        ("{ep: 16}", ["ep"]),
        ("{etp: 16}", ["expt_tp"]),
        ("{tp: 16}", ["tp"]),
        ("{preset: torchtitan, ep: 16}", ["ep"]),
    ],
)
def test_plan_warns_when_expert_groups_cross_nodes(
    rankmesh: Command, spec: Callable[[str], str], mesh: str, crossing: list[str]
) -> None:
    path = spec(f"{{world_size: 16, mesh: {mesh}, cluster: {{ranks_per_node: 8}}}}")
    lines = rankmesh("plan", path).stderr.splitlines()
    assert [line.split()[2] for line in lines if "crosses nodes" in line] == crossing
