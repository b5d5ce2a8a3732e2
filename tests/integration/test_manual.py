"""The examples in the README and docs/ work as they stand there."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from manual import ROOT, examples

import rankmesh as library

# tests/install/ and CI run the commands that install, build and test. These need a cluster's own.
NEEDS_MORE = re.compile(r"node1:|pretrain_gpt\.py|weight_sync")


@pytest.mark.parametrize("name", examples("yaml"))
def test_a_spec_has_a_plan(name, spec):
    text = examples("yaml")[name]
    world_size = None if "size:" in text.replace("_parallel_size:", "") else 1152
    assert "world" in library.plan(spec(text), world_size=world_size).group_names()


@pytest.mark.parametrize("name", examples("json"))
def test_a_report_is_json_of_the_present_version(name):
    assert json.loads(examples("json")[name])["version"] == 1


def test_the_python_examples_run(megatron_path, tmp_path):
    (tmp_path / "mesh.yaml").write_text(
        "{mesh: {tp: 2}, cluster: {ranks_per_node: 2}, runtime: {device: cpu, timeout: 60s}}"
    )
    command = ["rankmesh", "run", "mesh.yaml", "--world-size", "4", "--simulate-nodes", "--"]
    result = subprocess.run(
        [*command, sys.executable, Path(__file__).with_name("manual_python.py")],
        cwd=tmp_path,
        env=os.environ | megatron_path,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.stdout.count("] done\n") == 4, result.stderr[-6000:]


@pytest.mark.parametrize("name", examples("cpp"))
def test_a_cpp_example_is_compiled_and_run(name):
    included = f"tests/manual/{name}.h" in (ROOT / "tests/manual/examples_test.cc").read_text()
    copied = examples("cpp")[name] in (ROOT / "examples/column_parallel_test.cc").read_text()
    assert included or copied


def commands():
    lines = "".join(examples("sh").values()).replace("\\\n", "").splitlines()
    ours = [line for line in lines if re.match(r"(\./dev |torchrun .* )?rankmesh ", line)]
    return [line.partition("  #")[0].strip() for line in ours if not NEEDS_MORE.search(line)]


@pytest.mark.parametrize("command", commands())
def test_a_command_succeeds(command, tmp_path):
    for folder in ("configs", "examples"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    (tmp_path / "dumps").mkdir()
    for file, text in {
        "mesh.yaml": "world_size: 4\n" + examples("yaml")["readme_1"],
        "model_config.yaml": "model: {tensor_model_parallel_size: 2}",
        "llama3_70b.toml": "[parallelism]\ntensor_parallel_degree = 8",
        "dumps/0.json": examples("json")["diagnostics_1"],
    }.items():
        (tmp_path / file).write_text(text)
    # What ./dev would start is on PATH, and nothing is to be submitted.
    command = command.replace("./dev ", "").removesuffix(" ...")
    command = re.sub(r"--with slurm( --dry-run)?", "--with slurm --dry-run", command)
    command = command.replace("torchrun ", "torchrun --standalone --local-addr 127.0.0.1 ")
    result = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, timeout=120)
    assert result.returncode == 0, result.stderr[-4000:]
