"""Follows docs/tutorial.md in an empty folder."""

import re
import subprocess

import pytest
from manual import example, runs

ELSEWHERE = {
    "pip install": "tests/install/test_pip.py",
    # That builds a client in the same way, and tests/manual/tutorial_test.cc runs train.cc.
    "cmake_1": "tests/install/test_cpp.py",
    "sh_5": "tests/install/test_cpp.py",
}
FILES = {
    "mesh.yaml": example("tutorial", "yaml_1"),
    "cluster.yaml": example("tutorial", "yaml_2"),
    "train.py": example("tutorial", "python_1"),
}


@pytest.fixture
def shell(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)

    def run(name):
        # The test's torchrun stays on loopback.
        command = example("tutorial", name).replace("torchrun", "torchrun --local-addr 127.0.0.1")
        return subprocess.check_output(command, shell=True, cwd=tmp_path, text=True, timeout=300)

    return run


def losses(output):
    return {int(step): float(loss) for step, loss in re.findall(r"step (\d+): loss (\S+)", output)}


@runs("yaml_1", "sh_2")
def test_the_plan_is_as_shown(shell):
    assert shell("sh_2").startswith(example("tutorial", "text_1").removesuffix("...\n"))


@runs("python_1", "sh_3", "sh_4", "sh_8")
@pytest.mark.parametrize(
    "command", ["sh_3", "sh_4", pytest.param("sh_8", marks=pytest.mark.lengthy)]
)
def test_every_way_to_train_gives_the_losses_that_are_shown(shell, command):
    output, shown = shell(command), example("tutorial", "text_2")
    assert losses(output) == pytest.approx(losses(shown), abs=0.002)
    if command == "sh_3":
        assert sorted(re.findall(".*tp group.*", output)) == sorted(
            re.findall(".*tp group.*", shown)
        )


@runs("sh_6", "sh_7")
@pytest.mark.parametrize("command", ["sh_6", "sh_7"])
def test_the_batch_script_asks_for_two_nodes_of_eight_gpus(shell, command):
    script = shell(command)
    assert "--nodes=2\n" in script
    assert "--gpus-per-node=8\n" in script
