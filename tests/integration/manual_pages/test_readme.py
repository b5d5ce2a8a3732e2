"""The examples of README.md."""

import torch

ELSEWHERE = {
    "pip install": "tests/install/test_pip.py",
    "pretrain_gpt.py": "tests/integration/test_megatron.py",
    "./dev demo": ".ci/run",
    "./dev test": ".ci/run",
    "rankmesh status": "tests/python/test_status.py",
}


def python_1(run):
    names = run(x=torch.ones(2), GPTModel=lambda _, pg_collection: pg_collection.tp.size())
    assert (names["x"].tolist(), names["model"]) == ([2, 2], 2)
