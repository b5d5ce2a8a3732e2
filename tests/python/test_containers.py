"""Ranks in namespaces of their own, as container runtimes start them."""

import subprocess
import sys

import pytest

PROGRAM = """
import os, torch, rankmesh
with rankmesh.init() as pgs:
    x = torch.ones(100_000)
    pgs.dp.all_reduce(x)
    print("result", os.getpid(), pgs.dp.backend_name(), x.sum().item(), flush=True)
"""


def test_ranks_in_their_own_user_and_pid_namespaces_share_memory(tmp_path):
    # OpenMP names a file in /dev/shm after the PID, which is 1 in both.
    own_dev_shm = ["sh", "-c", 'mount -t tmpfs none /dev/shm && exec "$@"', "sh"]
    apart = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", *own_dev_shm]
    if subprocess.run([*apart, "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not make namespaces")
    (tmp_path / "mesh.yaml").write_text("{world_size: 2, runtime: {device: cpu}}")
    command = [
        "rankmesh",
        "run",
        tmp_path / "mesh.yaml",
        "--",
        *apart,
        sys.executable,
        "-c",
        PROGRAM,
    ]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.stdout.count("result 1 shm 200000.0") == 2, result.stderr
    assert "warning" not in result.stderr
