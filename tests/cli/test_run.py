import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

THREE = "{world_size: 3, runtime: {device: cpu}}"


def python(code):
    return ["--", sys.executable, "-c", "import os, signal, sys, time\n" + code]


def wait_until_gone(pid):
    def alive():
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
        except (FileNotFoundError, ProcessLookupError):
            return False

    for _ in range(500):
        if not alive():
            return
        time.sleep(0.02)
    pytest.fail(f"process {pid} outlived the launcher")


@pytest.fixture
def sleepers(spec):
    """A launcher whose three ranks have all started, and their pids."""
    code = """
def leave(number, frame):
    os.write(1, f"got {number}\\n".encode())
    os._exit(0)
signal.signal(signal.SIGTERM, leave)
signal.signal(signal.SIGINT, leave)
signal.signal(signal.SIGUSR1, leave)
print(os.getpid())
time.sleep(100)
"""
    command = ["rankmesh", "run", spec(THREE), *python(code)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as launcher:
        yield launcher, [int(launcher.stdout.readline().split()[-1]) for _ in range(3)]
        launcher.kill()


def test_output_is_prefixed_line_by_line(rankmesh, spec):
    code = (
        "os.write(1, b'a'); time.sleep(0.1); os.write(1, b'b\\nunfinished'); os.write(2, b'e\\n')"
    )
    result = rankmesh("run", spec(THREE), *python(code))
    assert result.returncode == 0
    expected = [f"[rank {rank}] {line}" for rank in range(3) for line in ["ab", "unfinished"]]
    assert sorted(result.stdout.splitlines()) == expected
    assert sorted(result.stderr.splitlines()) == [f"[rank {rank}] e" for rank in range(3)]


def test_arguments_and_the_spec_path_arrive_intact(rankmesh, spec):
    arguments = ["a b", "$HOME", "'\"", "", "[1,2]", "--help", "--", "*"]
    code = "import json; print(json.dumps([os.environ['RANKMESH_SPEC'], sys.argv[1:]]))"
    path = Path(spec(""))
    result = rankmesh("run", path.name, *python(code), *arguments, cwd=path.parent)
    assert json.loads(result.stdout.removeprefix("[rank 0] ")) == [str(path), arguments]


def test_the_store_listens_on_loopback_alone(rankmesh, spec):
    code = """
port = f":{int(os.environ['MASTER_PORT']):04X}"
for table in filter(os.path.exists, ["/proc/net/tcp", "/proc/net/tcp6"]):
    for row in map(str.split, open(table)):
        if row[1].endswith(port) and row[3] == "0A":
            print(row[1].split(":")[0], os.environ["RANKMESH_INTERFACE"])
"""
    assert rankmesh("run", spec(""), *python(code)).stdout == "[rank 0] 0100007F lo\n"


def test_the_first_failure_is_reported_and_the_rest_are_stopped(rankmesh, spec, tmp_path):
    code = """
import subprocess
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.environ["RANK"] == "1":
    while len(os.listdir(sys.argv[1])) < 3:
        time.sleep(0.01)
    sys.exit(7)
open(f"{sys.argv[1]}/{subprocess.Popen(['sleep', '100']).pid}.pid", "w")
time.sleep(100)
"""
    result = rankmesh("run", spec(THREE), *python(code), tmp_path)
    assert result.returncode == 7
    assert result.stderr.endswith("rankmesh: rank 1 failed first: it exited with status 7\n")
    grandchildren = [int(path.stem) for path in tmp_path.glob("*.pid")]
    assert len(grandchildren) == 2
    for pid in grandchildren:
        wait_until_gone(pid)


def test_a_killed_rank_is_reported_with_its_signal(sleepers):
    launcher, pids = sleepers
    os.kill(pids[0], signal.SIGKILL)
    assert launcher.wait(30) == 128 + signal.SIGKILL


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130), (signal.SIGUSR1, 0)]
)
def test_signals_are_passed_on(sleepers, number, status):
    launcher, _ = sleepers
    launcher.send_signal(number)
    assert launcher.wait(30) == status
    assert launcher.stdout.read().count(f"got {int(number)}") == 3


def test_ranks_die_with_a_killed_launcher(sleepers):
    launcher, pids = sleepers
    launcher.kill()
    for pid in pids:
        wait_until_gone(pid)


@pytest.mark.parametrize(
    ("text", "program", "phrase"),
    [
        (THREE, ["--", "no-such-program"], "cannot start 'no-such-program': No such file"),
        (THREE, ["true"], "after `--`"),
        ("world_size: 16384", ["--", "true"], "at most 256"),
        ("{world_size: 4, cluster: {ranks_per_node: 2}}", ["--", "true"], "--simulate-nodes"),
    ],
)
def test_a_job_that_cannot_start_says_why_once(rankmesh, spec, text, program, phrase):
    result = rankmesh("run", spec(text), *program)
    assert result.returncode != 0
    assert result.stderr.count(phrase) == 1


@pytest.mark.parametrize("names_the_spec", [True, False])
def test_inherited_overrides_come_before_the_commands_own(rankmesh, spec, names_the_spec):
    path = spec(THREE)
    variables = os.environ | {"RANKMESH_SET": "world_size=2\nmesh.tp=3"}
    variables["RANKMESH_SPEC"] = path if names_the_spec else ""

    def output(command, *rest):
        return rankmesh(command, path, "--set", "mesh.tp=2", *rest, env=variables).stdout

    assert (
        output("run", "--", "sh", "-c", "echo $RANKMESH_SET").count(
            "world_size=2 mesh.tp=3 mesh.tp=2"
        )
        == 2
    )
    assert json.loads(output("check", "--json", "--no-timing"))["world_size"] == 2
    assert "world_size=2\n" in output("launch", "--with", "slurm", "--dry-run", "--", "train")
    variables["RANKMESH_SPEC"] = __file__
    assert (
        "world_size"
        not in rankmesh("run", path, "--", "printenv", "RANKMESH_SET", env=variables).stdout
    )
