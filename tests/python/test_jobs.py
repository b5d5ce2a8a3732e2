"""The programs in jobs/ check themselves, on real processes."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import rankmesh as package

JOBS = Path(__file__).with_name("jobs")


@pytest.mark.parametrize(
    ("ranks", "program"),
    [
        (4, "with_torch.py rankmesh_alone"),
        (4, "with_torch.py torch_first"),
        (8, "derived_meshes.py"),
        (2, "mesh_patches.py ours"),
        (2, "mesh_patches.py from_group"),
        (2, "mesh_patches.py torchs"),
        (8, "packed.py"),
        (4, "reshard_dtensors.py"),
        (2, "reshard_matrix.py 11"),
        (4, "check_replicas.py"),
        (2, "futures.py"),
        (2, "foreign_backend.py"),
        (2, "interrupted.py"),
        (2, "never_closes.py"),
    ],
)
def test_job(rankmesh, spec, ranks, program):
    path = spec(f"{{world_size: {ranks}, mesh: {{tp: {ranks // 2}}}, runtime: {{device: cpu}}}}")
    result = rankmesh("run", path, "--", sys.executable, *program.split(), cwd=JOBS)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("] done\n") == ranks


@pytest.mark.parametrize("leaves", ["trainer", "server"])
def test_jobs_that_were_launched_apart_join_and_part(rankmesh, spec, leaves, port):
    path = spec("runtime: {device: cpu}")
    address = f"127.0.0.1:{port}"

    def launch(job, ranks):
        variables = os.environ | {"LEAVES": leaves, "GLOO_SOCKET_IFNAME": "lo"}
        program = [sys.executable, "joins.py", address, job]
        result = rankmesh(
            "run", path, "--world-size", ranks, "--", *program, cwd=JOBS, env=variables
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.count("] done\n")

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(launch, ["server", "trainer"], ["2", "3"])) == [2, 3]


def test_a_brief_soak_leaks_nothing_and_prints_nothing(rankmesh):
    result = rankmesh("run", "soak.yaml", "--", sys.executable, "soak.py", "4000", cwd=JOBS)
    _announcement, *errors = result.stderr.splitlines()
    assert (result.returncode, errors) == (0, [])
    assert result.stdout.count("] done\n") == 3


def test_building_again_at_rank_0s_store_prints_only_one_status_command(port):
    program = """
import rankmesh
for _ in range(12):
    with rankmesh.init({"runtime": {"device": "cpu", "timeout": "60s"}}) as pgs:
        pgs.dp.barrier()
"""
    job = os.environ | {"WORLD_SIZE": "3", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    command = [sys.executable, "-c", program]
    ranks = [
        subprocess.Popen(command, env=job | {"RANK": rank}, stderr=subprocess.PIPE, text=True)
        for rank in "012"
    ]
    line = f"rankmesh: to ask this job what it is doing: rankmesh status 127.0.0.1:{port}\n"
    assert [(rank.communicate()[1], rank.returncode) for rank in ranks] == [
        (line, 0),
        ("", 0),
        ("", 0),
    ]


def test_the_example(rankmesh):
    result = rankmesh(
        "run", "hello.yaml", "--", sys.executable, "hello.py", cwd=JOBS.parents[2] / "examples"
    )
    assert "rank 1 (tp 1, pp 0): x is 2.0, and the pipeline ends at rank 3" in result.stdout


def test_another_torch_gives_a_message(tmp_path):
    shutil.copytree(package.__path__[0], tmp_path / "rankmesh")
    stamp = tmp_path / "rankmesh/torch_version.txt"
    stamp.unlink()
    stamp.write_text("2.1\n")
    result = subprocess.run(
        [sys.executable, "-c", "import rankmesh"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert "ImportError: rankmesh was built for torch 2.1, and this is torch 2." in result.stderr
