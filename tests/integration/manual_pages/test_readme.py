"""The examples of README.md."""

import subprocess

import torch
from manual import ROOT, command_lines, example

ELSEWHERE = {
    "pip install": "tests/install/test_pip.py",
    "accelerate launch": "tests/frameworks",
    "pretrain_gpt.py": "tests/integration/test_megatron.py",
    "./dev demo": ".ci/run",
    "./dev test": ".ci/run",
    "examples/hello.py": "tests/integration/manual_pages/test_readme.py",
    "rankmesh status": "tests/integration/manual_pages/test_debugging.py",
}


def test_the_first_job_prints_what_is_shown():
    lines = command_lines(example("readme", "sh_1") + example("readme", "sh_3"))
    [command] = {line.replace("./dev ", "") for line in lines if "examples/hello.py" in line}
    output = subprocess.check_output(command, shell=True, cwd=ROOT, text=True, timeout=120)
    assert example("readme", "text_1") in output
    assert output.count("x is 2.0") == 4


def python_1(run):
    def model(_, pg_collection):
        return pg_collection.tp.size()

    names = run(x=torch.ones(2), batch_length=7, GPTModel=model)
    assert (names["x"].tolist(), names["lengths"], names["model"]) == ([2, 2], [7, 7], 2)
