"""The examples of docs/drop-in.md."""

import subprocess
import sys

from manual import example, runs

ELSEWHERE = {"RANKMESH_ENABLE=1": "tests/frameworks"}


@runs("python_1")
def test_install_takes_a_spec():
    rest = """
import torch.distributed as dist
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
print(rankmesh.megatron.groups().timeout())"""
    program = [sys.executable, "-c", example("drop_in", "python_1") + rest]
    assert subprocess.check_output(program, text=True, timeout=120) == "0:05:00\n"
