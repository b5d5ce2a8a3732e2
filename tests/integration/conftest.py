"""Tests with other people's programs. `./dev integration` builds what they need, and runs them."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from firefox import Browser

ROOT = Path(__file__).parents[2]

# Each rank reports its arguments and what it got from the others.
REPORT = """
import json, sys, rankmesh
with rankmesh.init() as pgs:
    seen = pgs.world.gather_object([pgs.tp.ranks(), sys.argv[1:]], 0)
    if seen:
        print("REPORT", json.dumps(seen), flush=True)
"""
AWKWARD = [
    "two words",
    "it's",
    '"quoted"',
    "$HOME",
    "$$",
    "${local_rank}",
    "`id`",
    ":",
    "",
    "--n",
    "a\nb",
    "[1,2]",
]


@pytest.fixture(scope="session")
def environment():
    """The prefix of one of third_party/environments, which is installed if need be."""
    ensure = ROOT / "third_party/environments/ensure"
    return lambda name: Path(subprocess.check_output([ensure, name], text=True).strip())


@pytest.fixture(scope="session")
def megatron_path(environment):
    return {"PYTHONPATH": f"{environment('megatron')}:{ROOT / 'bench'}:{os.environ['PYTHONPATH']}"}


@pytest.fixture
def with_mpi(environment):
    """The variables with which `mpirun` is that environment's, on this machine alone."""
    return lambda name="mpi": (
        os.environ
        | {
            "PATH": f"{environment(name)}/bin:{os.environ['PATH']}",
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_btl": "self,sm",
            "OMP_NUM_THREADS": "1",
            "GTEST_COLOR": "no",
        }
    )


@pytest.fixture
def reporting_job(spec):
    """The arguments of a `rankmesh launch`, and the check of what it prints."""

    def check(output):
        assert "REPORT " in output, output
        seen = json.loads(output.partition("REPORT ")[2].splitlines()[0])
        assert seen == [[[0, 1], AWKWARD]] * 2

    path = spec("{world_size: 2, runtime: {device: cpu, timeout: 60s}}")
    return [path, "--set", "mesh.tp=2", "--", sys.executable, "-c", REPORT, *AWKWARD], check


@pytest.fixture(scope="session")
def browser(environment, tmp_path_factory):
    prefix = environment("browser")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    variables = os.environ | {
        "LD_LIBRARY_PATH": str(prefix / "lib"),
        "HOME": str(tmp_path_factory.mktemp("home")),
    }
    command = [prefix / "bin/geckodriver", f"--port={port}", "--websocket-port=0"]
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) as driver:
        try:
            assert b"Listening" in driver.stdout.readline()
            time.sleep(0.2)
            browser = Browser(port, prefix / "bin/FirefoxApp/firefox")
            yield browser
            browser.send("", method="DELETE")
        finally:
            driver.terminate()
