"""`wait_until_all_done`, in a job that only serves and in the job that it has joined."""

import contextlib
import os
import signal
import subprocess
import sys

import pytest

# The timeout of calls is short, but not that of joining. A line on stdin lets a rank go on.
PROGRAM = """
import sys, rankmesh
address, job, rank, first = sys.argv[1:]
jobs = sorted(["trainer", "server"], key=first.__ne__)
size = 2 if job == "server" else 1
with rankmesh.join_jobs(address, jobs, job, rank=int(rank), size=size, device="cpu") as both:
    both.world.serve("barrier", both.world.barrier, ordered=True)
    both.world.barrier()
    both.set_timeout(5)
    print("joined", flush=True)
    for round in range(2):
        if job == "trainer":
            if input() == "close":
                break
            servers = both.plan().groups("server.world")[0]
            calls = [both.world.call_async(server, "barrier") for server in servers]
            both.world.barrier()
            [call.wait() for call in calls]
        try:
            both.wait_until_all_done()
        except rankmesh.Error as error:
            sys.exit(f"{type(error).__name__}: {error}")
        print("done", flush=True)
"""


@pytest.fixture(params=["trainer", "server"])
def jobs(request, port):
    """The trainer and the two ranks of the server. Either job may be the first in the list."""
    with contextlib.ExitStack() as stack:
        processes = []
        for job, rank in [("trainer", "0"), ("server", "0"), ("server", "1")]:
            process = subprocess.Popen(
                [sys.executable, "-c", PROGRAM, f"127.0.0.1:{port}", job, rank, request.param],
                env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
                text=True,
                bufsize=1,
                **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        for process in processes:
            assert process.stdout.readline() == "joined\n", process.stderr.read()
        yield processes


def test_a_server_waits_past_the_timeout_and_runs_collectives_meanwhile(jobs):
    trainer, *servers = jobs
    with pytest.raises(subprocess.TimeoutExpired):
        servers[0].wait(8)
    trainer.stdin.write("go\ngo\n")
    for process in jobs:
        assert process.wait(120) == 0, process.stderr.read()
        assert process.stdout.read() == "done\ndone\n"


@pytest.mark.parametrize(
    ("loss", "error"),
    [("close", "PeerError"), ("SIGKILL", "PeerError"), ("SIGSTOP", "TimeoutError")],
)
def test_a_lost_trainer_ends_the_wait(jobs, loss, error):
    trainer, *servers = jobs
    if loss == "close":
        trainer.stdin.write("close\n")
    else:
        trainer.send_signal(getattr(signal, loss))
    assert [server.wait(120) for server in servers] == [1, 1]
    assert f"{error}: " in servers[0].stderr.read()
