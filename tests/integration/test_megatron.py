"""With the real Megatron-Core."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def with_megatron(megatron_path):
    def run(*command):
        result = subprocess.run(
            command,
            env=os.environ | megatron_path,
            cwd=HERE,
            capture_output=True,
            text=True,
            timeout=400,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


@pytest.fixture(scope="module")
def train(with_megatron, tmp_path_factory):
    @functools.cache
    def results(mesh, *arguments):
        path = tmp_path_factory.mktemp("spec") / "mesh.yaml"
        path.write_text(f"mesh: {mesh}\nruntime: {{device: cpu}}\n")
        lines = with_megatron(
            "rankmesh", "run", path, "--", sys.executable, "megatron_train.py", *arguments
        ).splitlines()
        return [
            json.loads(line.partition("RESULT")[2]) for line in sorted(lines) if "RESULT" in line
        ]

    return results


@pytest.mark.lengthy
@pytest.mark.parametrize("mesh", ["{tp: 2, pp: 2}", "{tp: 2, dp: 2}"])
def test_gpt_matches_an_unsharded_run(train, mesh):
    [unsharded] = train("{tp: 1}")
    assert unsharded[-1] < unsharded[0] - 0.1
    assert train(mesh)[-1] == pytest.approx(unsharded, abs=1e-4)


@pytest.mark.lengthy
def test_a_rank_that_stalls_in_the_schedule_is_named(train):
    assert train("{tp: 2, pp: 2}", "3") == [["late", [3]]] * 3


@pytest.mark.parametrize(
    ("saved", "loaded", "experts"),
    [
        ("{tp: 2}", "{pp: 2}", "0"),
        ("{ep: 2}", "{ep: 2, pp: 2}", "4"),
    ],
)
@pytest.mark.lengthy
def test_checkpoints_and_the_optimizers_gloo_groups_need_only_to_megatron(
    with_megatron, spec, tmp_path, saved, loaded, experts
):
    def further_losses(action, mesh):
        path = spec(f"{{world_size: 4, mesh: {mesh}, runtime: {{device: cpu}}}}")
        program = [sys.executable, "megatron_checkpoint.py", action, folder, experts]
        output = with_megatron("rankmesh", "run", path, "--", *program)
        return json.loads(output.partition("RESULT")[2].splitlines()[0])

    (folder := tmp_path / "checkpoint").mkdir()
    unbroken = further_losses("save", saved)
    assert further_losses("load", loaded) == pytest.approx(unbroken, abs=1e-4)


@pytest.mark.lengthy
@pytest.mark.parametrize("kind", ["dense", "gated", "experts"])
def test_gpt_is_resharded_there_and_back_bit_for_bit(with_megatron, spec, tmp_path, kind):
    (folder := tmp_path / "checkpoint").mkdir()
    program = [sys.executable, "megatron_reshard.py", kind, folder]
    output = with_megatron("rankmesh", "run", spec("world_size: 4"), "--", *program)
    assert output.count("] done\n") == 4


@pytest.mark.lengthy
@pytest.mark.parametrize("mesh", ["{tp: 2, pp: 2}", "{tp: 2, ep: 2, etp: 1}"])
def test_a_flipped_bit_is_found_in_each_replicated_weight_of_gpt(with_megatron, spec, mesh):
    path = spec(f"{{world_size: 4, mesh: {mesh}, runtime: {{device: cpu}}}}")
    output = with_megatron("rankmesh", "run", path, "--", sys.executable, "megatron_replicas.py")
    assert output.count("] done\n") == 4


@pytest.mark.lengthy
def test_our_groups_are_megatrons(with_megatron):
    assert "compared 150" in with_megatron(sys.executable, "megatron_groups.py")
