import json
import os
import re
import subprocess
from pathlib import Path

import pytest

ON_MPI = "{world_size: 4, mesh: {tp: 2}, runtime: {device: cpu, cpu_backend: mpi}}"


@pytest.fixture
def mpirun(with_mpi):
    def run(ranks, program, *arguments):
        command = [
            "mpirun",
            "-n",
            str(ranks),
            Path(os.environ["RANKMESH_BUILT"], "tests/mpi", program),
            *arguments,
        ]
        result = subprocess.run(
            command, env=with_mpi(), capture_output=True, text=True, timeout=600
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return [int(count) for count in re.findall(r"\[  PASSED  \] (\d+)", result.stdout)]

    return run


def test_the_contract_suite(mpirun):
    passed = mpirun(5, "contract")
    assert passed == [passed[0]] * 5
    assert passed[0] > 50


@pytest.mark.parametrize(
    ("ranks", "case"),
    [
        (3, "LivesWithAProgramThatUsesItToo"),
        (2, "RefusesOneThatIsInitialisedForASingleThread"),
        (3, "OnlyMembersConnectAndTimeoutsHold"),
        (2, "KeepsNansAndTellsMembersThatDisagree"),
        (2, "RefusesATagPastItsBound"),
        (2, "TakesMoreElementsThanAnIntCounts"),
    ],
)
def test_case(mpirun, ranks, case):
    assert mpirun(ranks, "cases", f"--gtest_filter=Mpi.{case}") == [1] * ranks


def test_check_runs_on_mpi_and_only_under_its_launcher(rankmesh, spec, with_mpi):
    path = spec(ON_MPI)
    result = rankmesh(
        "launch",
        path,
        "--with",
        "mpirun",
        "--",
        "rankmesh",
        "check",
        path,
        "--json",
        env=with_mpi(),
    )
    assert json.loads(result.stdout).items() >= {"passed": True, "backend": "mpi"}.items(), (
        result.stderr
    )
    assert "no MPI launcher started this process" in rankmesh("check", path).stderr


def test_a_packed_job_on_mpi(rankmesh, spec, with_mpi):
    path = spec(ON_MPI)
    packed = ["--set=groups.tp.within=node", "--set=cluster.placement=pack"]
    dealt = 'RANKMESH_HOST=host$((OMPI_COMM_WORLD_RANK % 2)) exec rankmesh check "$RANKMESH_SPEC"'
    result = rankmesh(
        "launch", path, *packed, "--with=mpirun", "--", "sh", "-c", dealt, env=with_mpi()
    )
    assert "the launcher's [0, 2, 1, 3]" in result.stdout, result.stderr
    assert "verified: " in result.stdout
