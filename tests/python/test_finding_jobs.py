"""How `rankmesh status` finds a job, and the command that a job prints."""

import ctypes
import fcntl
import json
import multiprocessing
import os
import re
import signal
import socket
import struct
import subprocess
import sys
import time

import pytest
import torch.distributed as dist
from live_job import live_job, training

import rankmesh as library

CPU = {"runtime": {"device": "cpu"}}
FORK = multiprocessing.get_context("fork")
NOBODY = 65534


@pytest.fixture
def alone(monkeypatch):
    """Moves the test into a network of its own, where it finds no job but those that it starts."""
    new_network, set_flags, up = 0x40000000, 0x8914, 1
    libc = ctypes.CDLL(None)
    monkeypatch.delenv("MASTER_ADDR", raising=False)
    with open("/proc/self/ns/net") as original:
        if libc.unshare(new_network) != 0:
            pytest.skip("this user may not make namespaces")
        try:
            with socket.socket() as any_socket:
                fcntl.ioctl(any_socket, set_flags, struct.pack("16sH22x", b"lo", up))
            yield
        finally:
            assert libc.setns(original.fileno(), new_network) == 0


@pytest.fixture
def fork():
    """Runs `body(rank, pause)` in two processes, and returns once both have called `pause`."""
    processes = []

    def start(body):
        paused = FORK.Barrier(3, timeout=120)

        def pause():
            paused.wait()
            time.sleep(600)

        for rank in range(2):
            processes.append(FORK.Process(target=body, args=(rank, pause)))
            processes[-1].start()
        paused.wait()

    yield start
    for process in processes:
        process.kill()
        process.join()


def printed_addresses(text):
    return re.findall(r"rankmesh status (\S+)", text)


def test_no_job_one_job_and_several(alone, rankmesh):
    none = rankmesh("status")
    assert (none.returncode, "this user has no job on this host" in none.stderr) == (1, True)
    with live_job(2, training(), CPU):
        assert len(json.loads(rankmesh("status", "--json").stdout)["ranks"]) == 2
        with live_job(3, training(), CPU) as second:
            several = rankmesh("status")
            names = printed_addresses(several.stderr)
            assert [len(library.status(name)["ranks"]) for name in names] == [3, 2]
            assert (several.returncode, f"process {second.pids[0]}:" in several.stderr) == (2, True)
            with pytest.raises(library.ArgumentError, match="has 2 jobs on this host"):
                library.status()
    with pytest.raises(library.SetupError, match=f"no job {names[0]} on this host"):
        library.status(names[0])


def test_any_rank_leads_to_the_job(alone):
    with live_job(5, lambda *_: time.sleep(600), CPU) as job:
        for rank in (0, 1, 2, 4):
            os.kill(job.pids[rank], signal.SIGKILL)
            os.waitid(os.P_PID, job.pids[rank], os.WEXITED | os.WNOWAIT)
        states = [rank["state"] for rank in library.status()["ranks"]]
    assert states == ["dead", "dead", "dead", "working", "dead"]


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs root")
def test_another_users_job_is_not_found(alone):
    def ask_as_nobody():
        os.setuid(NOBODY)
        with pytest.raises(library.SetupError, match="this user has no job on this host"):
            library.status()

    with live_job(2, training(), CPU):
        (stranger := FORK.Process(target=ask_as_nobody)).start()
        stranger.join()
        assert (stranger.exitcode, len(library.status()["ranks"])) == (0, 2)


@pytest.mark.parametrize("scheme", ["file", "tcp"])
def test_a_job_on_its_own_store_prints_one_command_for_all_its_collections(
    alone, fork, tmp_path, capfd, scheme
):
    def body(rank, pause):
        method = f"file://{tmp_path}/store" if scheme == "file" else "tcp://127.0.0.1:29500"
        dist.init_process_group("gloo", init_method=method, rank=rank, world_size=2)
        for _ in range(2):
            library.init(CPU).close()
        with library.init(CPU) as pgs:
            pgs.world.barrier()
            pause()

    fork(body)
    [address] = printed_addresses(capfd.readouterr().err)
    assert address.startswith("pid-" if scheme == "file" else "127.0.0.1:29500")
    for report in (library.status(address), library.status()):
        assert report["ranks"][1]["groups"]["world"]["calls"] == 1


@pytest.mark.parametrize("has_own", [True, False])
def test_joining_prints_a_command_only_for_a_job_that_has_none(alone, fork, capfd, has_own):
    def body(rank, pause):
        if has_own:
            store = dist.TCPStore("127.0.0.1", 29500, is_master=rank == 0)
            _own = library.init(CPU, store=store, rank=rank, world_size=2)
        with library.join_jobs("127.0.0.1:29600", ["a"], "a", rank=rank, size=2, device="cpu"):
            pause()

    fork(body)
    [address] = printed_addresses(capfd.readouterr().err)
    assert address == ("127.0.0.1:29500" if has_own else "127.0.0.1:29600")
    report = library.status(address)
    assert len(report["other_collections"]) == has_own
    for name in report["other_collections"]:
        assert printed_addresses(report["summary"]) == [name]
        assert len(library.status(name)["ranks"]) == 2


def test_a_job_of_one_rank_and_a_silenced_job_print_nothing(capfd):
    library.init(CPU).close()
    with live_job(2, training(), CPU, RANKMESH_LOG="error"):
        assert capfd.readouterr().err == ""


WAITS = """
import time, rankmesh
rankmesh.init({"runtime": {"device": "cpu"}}).world.barrier()
print("ready", flush=True)
time.sleep(600)
"""


def test_torchruns_rendezvous_endpoint_leads_to_the_job(port):
    endpoint = f"127.0.0.1:{port}"
    command = ["torchrun", "--nproc-per-node=2", "--local-addr=127.0.0.1", "--rdzv-backend=c10d"]
    command += ["--rdzv-id=my.job", f"--rdzv-endpoint={endpoint}", "--no-python"]
    with subprocess.Popen(
        [*command, sys.executable, "-c", WAITS],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as job:
        try:
            output = ""
            while output.count("ready") < 2 and (line := job.stdout.readline()):
                output += line
            [printed] = printed_addresses(output)
            assert [len(library.status(each)["ranks"]) for each in (endpoint, printed)] == [2, 2]
        finally:
            job.terminate()


def test_the_jobs_at_one_endpoint_are_listed_by_their_last_rounds():
    store = dist.TCPStore("127.0.0.1", 0, is_master=True)
    for prefix, port in [("a.9", 1), ("a.10", 2), ("b.0", 3)]:
        store.set(f"torch.rendezvous.{prefix}/MASTER_ADDR", "127.0.0.1")
        store.set(f"torch.rendezvous.{prefix}/MASTER_PORT", str(port))
    with pytest.raises(library.ArgumentError, match="2 jobs have met at") as caught:
        library.status(f"127.0.0.1:{store.port}")
    del store  # `caught` keeps this frame alive, and a later test's fork must not inherit a server.
    assert printed_addresses(str(caught.value)) == ["127.0.0.1:2", "127.0.0.1:3"]
