"""Follows docs/debugging.md. Of each message, only the part that names the cause is compared."""

import contextlib
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
from manual import example, runs

import rankmesh as library

ADDRESS = re.compile(r"127\.0\.0\.1:\d+")
PAGE = "".join(example("debugging", f"text_{n}") for n in range(1, 9))


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mesh.yaml").write_text(example("debugging", "yaml_1"))
    Path("faulty.py").write_text(example("debugging", "python_1"))


def until(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline, log()
        time.sleep(0.2)
    return result


def log():
    return Path("log").read_text()


@contextlib.contextmanager
def job(command):
    """Starts the command with its output in `log()`, and gives its process and its address."""
    with open("log", "w") as file:
        process = subprocess.Popen(f"exec env {command}", shell=True, stdout=file, stderr=file)
    try:
        yield process, until(lambda: ADDRESS.search(log()))[0]
    finally:
        process.terminate()
        process.wait()


def shell(name, address):
    command = ADDRESS.sub(address, example("debugging", name))
    return subprocess.run(command, shell=True, capture_output=True, text=True, timeout=120).stdout


def report_of(address):
    try:
        return library.status(address)
    except library.SetupError:  # The ranks have not met yet.
        return {"verdict": None, "stragglers": []}


def assert_shown(output, *parts):
    for part in parts:
        assert part in PAGE
        assert part in output


@runs("yaml_1", "python_1", "sh_1", "sh_2", "sh_3")
def test_a_hang():
    line = "faulty.py:13 in load_batch"
    # The job warns sooner than on the page, to save time.
    with job(example("debugging", "sh_1").replace("=10s", "=1s")) as (process, address):
        until(lambda: line in log())
        assert_shown(log(), "warning", "all_reduce #21")
        until(lambda: (report_of(address)["verdict"] or {}).get("culprits") == [3])
        assert_shown(
            shell("sh_2", address), "stuck", line, "dp.all_reduce #21", "tp.all_reduce #21"
        )

        # Killing rank 3 makes the job fail before its timeout. The launcher is paused meanwhile, so
        # that it does not end the others before they have written their dumps.
        process.send_signal(signal.SIGSTOP)
        try:
            os.kill(pid_of_rank(process, 3), signal.SIGKILL)
            until(lambda: all(Path(f"dumps/rank{rank}.json").exists() for rank in range(3)))
        finally:
            process.send_signal(signal.SIGCONT)
        assert process.wait(120) != 0
    assert_shown(shell("sh_3", address), "verdict", "rank 3", "all_reduce #21")
    assert "all_reduce" in Path("timeline.json").read_text()


def pid_of_rank(launcher, rank):
    children = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split()
    [pid] = [
        int(child)
        for child in children
        if f"RANK={rank}".encode() in Path(f"/proc/{child}/environ").read_bytes().split(b"\0")
    ]
    return pid


@runs("sh_4", "sh_5", "python_2")
def test_a_straggler(capsys):
    with job(example("debugging", "sh_4")) as (_, address):
        until(lambda: report_of(address)["stragglers"])
        until(lambda: "straggler: rank 3" in shell("sh_5", address))
        exec(ADDRESS.sub(address, example("debugging", "python_2")), {})
    assert re.fullmatch(r"(\d \{'dp': [\d.]+, 'tp': [\d.]+\}\n){4}", capsys.readouterr().out)


@runs("sh_6")
def test_a_call_that_only_one_rank_makes():
    with job(example("debugging", "sh_6")) as (process, _):
        assert process.wait(120) != 0
    assert_shown(log(), "PeerError", "all_reduce(float32[1024], sum)", "all_reduce(float32[], avg)")
