"""The examples of docs/command.md."""

import subprocess

import pytest
from manual import ROOT, command_lines, example, runs

import rankmesh


@pytest.fixture
def shell(tmp_path):
    """Runs a command in a folder with the files that the page names, and returns its output."""
    for folder in ("configs", "examples"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    (tmp_path / "mesh.yaml").write_text("{world_size: 16, cluster: {ranks_per_node: 8}}")
    (tmp_path / "model_config.yaml").write_text("model: {tensor_model_parallel_size: 2}")
    (tmp_path / "llama3_70b.toml").write_text("[parallelism]\ntensor_parallel_degree = 8")

    def run(command):
        result = subprocess.run(
            command, shell=True, cwd=tmp_path, capture_output=True, text=True, timeout=300
        )
        assert result.returncode == 0, result.stderr[-4000:]
        return result.stdout

    return run


@runs("sh_1")
def test_plan_prints_the_table_that_is_shown(shell):
    assert shell(example("command", "sh_1")).startswith(example("command", "text_1"))


@runs("sh_3")
def test_run_starts_four_ranks(shell):
    assert shell(example("command", "sh_3")).count("x is 2") == 4


@runs("sh_4")
def test_launch_writes_a_script_for_slurm(shell):
    script = shell(example("command", "sh_4").replace("--with slurm", "--with slurm --dry-run"))
    for option in ("--nodes=2", "--ntasks=16", "--partition=gpu", "--time=60"):
        assert f"#SBATCH {option}\n" in script
    assert script.endswith(" python train.py\n")


@runs("sh_5")
def test_import_prints_specs_with_the_same_sizes(shell, spec, tmp_path):
    def sizes(text):
        axes = rankmesh.plan(spec(text)).mesh().axes()
        return {axis: size for axis, size in axes.items() if size > 1 and axis != "etp"}

    lines = command_lines(example("command", "sh_5"))
    megatron, vllm, _, torchtitan = (shell(line.removesuffix(" ...")) for line in lines)
    assert sizes(megatron) == {"tp": 4, "pp": 2}
    assert "preset: vllm" in vllm
    assert sizes(vllm).items() >= {"tp": 2, "dp": 4}.items()
    assert sizes((tmp_path / "mesh.yaml").read_text()) == {"tp": 2}
    assert "preset: torchtitan" in torchtitan
    assert sizes(torchtitan)["tp"] == 8
