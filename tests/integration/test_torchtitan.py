"""The preset beside the real torchtitan: its groups, its refusals, and its trainer's losses."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torchtitan_files

import rankmesh as package

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def with_torchtitan(environment):
    programs = HERE.parents[1] / "bench/frameworks"
    path = f"{environment('torchtitan')}:{programs}:{os.environ['PYTHONPATH']}"
    return os.environ | {"PYTHONPATH": path, "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}


@pytest.mark.lengthy
def test_the_preset_has_its_groups_and_refuses_what_it_refuses(with_torchtitan):
    command = [sys.executable, HERE / "torchtitan_groups.py"]
    lines = subprocess.check_output(command, env=with_torchtitan, text=True).splitlines()
    refused = 0
    for world_size, sizes, rank, groups in map(json.loads, lines):
        if groups is None:
            refused += 1
            with pytest.raises(package.SpecError):
                package.plan(preset="torchtitan", world_size=world_size, **sizes)
        else:
            plan = package.plan(preset="torchtitan", world_size=world_size, **sizes)
            assert {name: plan.group_of(name, rank) for name in groups} == groups, sizes
    assert 50 < refused < len(lines) - 50


@pytest.mark.parametrize(
    ("parallelism", "used"),
    [
        ("tensor_parallel_degree = 2", {"tp", "fsdp", "loss"}),
        ("pipeline_parallel_degree = 2", {"pp", "fsdp", "loss"}),
        ("data_parallel_replicate_degree = 2", {"dp_replicate", "fsdp", "loss"}),
    ],
)
@pytest.mark.lengthy
def test_the_debug_model_trains_to_the_same_losses(
    rankmesh, with_torchtitan, tmp_path, parallelism, used
):
    torchtitan_files.write(tmp_path, parallelism)
    imported = rankmesh("import", "job.toml", "--world-size=4", cwd=tmp_path)
    (tmp_path / "mesh.yaml").write_text(imported.stdout + "runtime: {device: cpu}")

    def train(contender):
        program = [HERE / "torchtitan_train.py", contender, "--job.config_file=job.toml"]
        variables = with_torchtitan | {"HF_HOME": str(tmp_path / "cache")}
        result = rankmesh(
            "run", "mesh.yaml", "--", sys.executable, *program, cwd=tmp_path, env=variables
        )
        assert result.returncode == 0, result.stdout + result.stderr
        lines = sorted(line for line in result.stdout.splitlines() if "REPORT " in line)
        return [json.loads(line.partition("REPORT ")[2]) for line in lines]

    stock, ours = train("stock"), train("rankmesh")
    assert [rank["steps"] for rank in ours] == [rank["steps"] for rank in stock]
    losses = [loss for loss, _ in ours[-1]["steps"]]
    assert len(losses) == 4
    assert losses[-1] < losses[0]
    assert used <= set(ours[-1]["used"])
