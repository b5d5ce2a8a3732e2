"""Cross-compiles rankmesh for aarch64, and runs C++ tests on it under qemu's emulation.

Emulation keeps the host's order of memory accesses, so it cannot show a fault in that order.
"""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest
from ports import reserved_port

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
CONTRACT_RANKS = 5


@pytest.fixture(scope="module")
def emulated():
    """Builds the tests, and returns a function that gives the command to run one of them."""
    packages = (HERE / "packages.txt").read_text().split()
    if subprocess.run(["dpkg", "-s", *packages], capture_output=True).returncode != 0:
        pytest.skip(f"needs: dpkg --add-architecture arm64; apt-get install {' '.join(packages)}")
    ensure = [ROOT / "third_party/environments/ensure", "torch_aarch64"]
    torch = Path(subprocess.check_output(ensure, text=True).strip(), "torch")
    build = Path(os.environ["RANKMESH_CACHE"], "arm", str(ROOT).replace("/", "_"))
    variables = os.environ | {"CXX": "aarch64-linux-gnu-g++", "LIBTORCH": str(torch)}
    target = ["-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64"]
    for command in [
        ["cmake", "-S", HERE, "-B", build, "-GNinja", *target],
        ["cmake", "--build", build, "--parallel", str(os.cpu_count())],
    ]:
        subprocess.run(command, env=variables, check=True)
    return lambda program, *arguments: ["qemu-aarch64", build / program, *arguments]


def report_option(name):
    """Makes `./dev arm-test` count each of the program's tests."""
    return f"--gtest_output=xml:{os.environ['RANKMESH_GTEST_REPORTS']}/arm_{name}.xml"


def test_the_command_plans_a_job(emulated):
    command = emulated("rankmesh/rankmesh", "plan", "configs/demo.yaml", "--rank=5")
    assert "tp_dp_cp" in subprocess.check_output(command, cwd=ROOT, text=True, timeout=600)


def test_topology(emulated):
    command = emulated("topology_test", report_option("topology"))
    assert subprocess.run(command, cwd=ROOT, timeout=1800).returncode == 0


def test_the_contract_on_shared_memory(emulated):
    # The program cannot start its own ranks, since the kernel need not know how to run it.
    command = emulated("contract_test", report_option("contract"))
    with reserved_port() as port, contextlib.ExitStack() as stack:
        job = os.environ | {
            "WORLD_SIZE": str(CONTRACT_RANKS),
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(port),
            "OMP_NUM_THREADS": "1",
        }
        ranks = []
        for rank in range(CONTRACT_RANKS):
            ranks.append(
                stack.enter_context(subprocess.Popen(command, env=job | {"RANK": str(rank)}))
            )
            stack.callback(ranks[-1].kill)
        assert [rank.wait(timeout=3600) for rank in ranks] == [0] * CONTRACT_RANKS
