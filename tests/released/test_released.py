"""The commands and Python in the manual of spec version 1. Mend the library, never these."""

import json
import sys
from pathlib import Path

import pytest

import rankmesh as package
from rankmesh.testing import run_ranks

HERE = Path(__file__).parent


def test_a_python_job(rankmesh):
    result = rankmesh(
        "run", "job.yaml", "--set", "mesh.tp=2", "--", sys.executable, "job.py", cwd=HERE
    )
    assert result.stdout.count("] done\n") == 4, result.stderr


def test_plans_and_in_process_ranks():
    assert package.plan(str(HERE / "every_key.yaml"), world_size=32).world_size() == 32
    gathered = run_ranks({"mesh": {"tp": 2}}, lambda pgs: pgs.tp.all_gather_object(pgs.rank()))
    assert gathered == [[0, 1]] * 2


@pytest.mark.parametrize(
    ("command", "phrase"),
    [
        ("plan every_key.yaml --rank 31 --html {tmp}/plan.html", "ends"),
        ("plan every_key.yaml --megatron-args", "--tensor-model-parallel-size 2"),
        ("launch every_key.yaml --with slurm --option=--time=60 --dry-run -- train", "--time=60"),
        ("launch every_key.yaml --with torchrun --dry-run -- train", "--nnodes=4"),
        ("launch every_key.yaml --with mpirun --dry-run -- train", "mpirun -n 32"),
        ("run job.yaml --set cluster.ranks_per_node=2 --simulate-nodes -- echo a", "[rank 3] a"),
    ],
)
def test_flags(rankmesh, tmp_path, command, phrase):
    result = rankmesh(*(word.format(tmp=tmp_path) for word in command.split()), cwd=HERE)
    assert result.returncode == 0, result.stderr
    assert phrase in result.stdout


def test_the_json_of_a_plan(rankmesh):
    flags = ["--world-size", "32", "--rank", "0", "--json"]
    plan = json.loads(rankmesh("plan", "every_key.yaml", *flags, cwd=HERE).stdout)
    assert plan["world_size"] == 32
    assert [plan["groups"][name] for name in ("tp", "hcp.0", "hsdp.1", "ends")] == [
        [[0, 1]],
        [[0, 2]],
        [[0, 8]],
        [[31, 0]],
    ]


def test_the_json_of_a_check(rankmesh):
    report = json.loads(rankmesh("check", "job.yaml", "--bytes", "1024", "--json", cwd=HERE).stdout)
    assert (report["passed"], report["world_size"], report["bytes"]) == (True, 4, 1024)
    assert {"nodes", "launcher", "backend", "seconds"} <= report.keys()
    fields = {"size", "count", "passed", "latency_us", "bandwidth_gbps", "slowest"}
    assert fields <= report["groups"]["cp"].keys()
