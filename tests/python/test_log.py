"""What real processes print: the log that RANKMESH_LOG selects, and no C++ stack traces."""

import contextlib
import os
import re
import subprocess
import sys

import pytest

SECRET = "no line of the log may hold this"

PRELUDE = """
import datetime, os, signal, pytest, rankmesh, torch.distributed as dist
def init(**runtime):
    return rankmesh.init({"runtime": {"device": "cpu", **runtime}})
def lose(pgs, rank):
    try:
        pgs.world.barrier()
        if pgs.rank() == rank:
            os.kill(os.getpid(), signal.SIGKILL)
        pgs.world.barrier()
    except rankmesh.PeerError:
        return
    raise AssertionError("the barrier passed without a rank")
"""

REGROUPS = """
with init(spares=1) as pgs:
    if pgs.generation() == 0:
        lose(pgs, 1)
        pgs.regroup()
    pgs.world.barrier()
"""

LOG_LINE = re.compile(r"rankmesh: (debug|info): [-\d]+ [:.\d]+ pid \d+: (.*)")


@pytest.fixture
def start(port, tmp_path):
    """Starts a program as one rank. Unless the variables say otherwise, rank 0 hosts the store."""
    environment = {name: value for name, value in os.environ.items() if name != "RANKMESH_LOG"}
    environment |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    environment |= {"XDG_STATE_HOME": str(tmp_path)}

    with contextlib.ExitStack() as processes:

        def start_rank(program, rank, size, **variables):
            process = subprocess.Popen(
                [sys.executable, "-c", PRELUDE + program],
                env=environment | {"RANK": str(rank), "WORLD_SIZE": str(size)} | variables,
                stderr=subprocess.PIPE,
                text=True,
            )
            processes.enter_context(process)
            processes.callback(process.kill)
            return process

        yield start_rank


def stderr_of(process):
    text = process.communicate(timeout=300)[1]
    assert process.returncode == 0, text
    return text


@pytest.fixture
def run(start):
    """Runs a job, and returns the stderr of each process but the one that it loses."""

    def run_job(program, size, lost=None, **variables):
        processes = [start(program, rank, size, **variables) for rank in range(size)]
        return {rank: stderr_of(each) for rank, each in enumerate(processes) if rank != lost}

    return run_job


def messages(text, level):
    return [message for found, message in LOG_LINE.findall(text) if found == level]


def test_debug_shows_the_rendezvous_connecting_the_verdict_and_the_regroup(run, port):
    logs = run(REGROUPS, 4, lost=1, RANKMESH_LOG="debug", RANKMESH_SECRET=SECRET)
    everything = "".join(logs.values())
    for pattern in [
        rf"rank 2 of 4 starts the rendezvous in the store at 127.0.0.1:{port}, which rank 0 hosts",
        r"WORLD_SIZE, as torchrun sets it",
        r"rank 2 joins attempt 0 of the rendezvous, and listens at 127.0.0.1:\d+",
        r"rank 2 finished attempt 0 of the rendezvous after \S+: all 4 processes have met",
        r"rank 2 .*connected .*world",
        r"has the verdict on .*rank 1",
        r"process 2 asks to regroup: .*rank 1",
        r"sent prepare with ballot \d+\.\d in generation 0; .* answered: 0, 2-3; absent: 1;",
        r"sent accept with ballot \d+\.\d in generation 0; .* answered: 0, 2-3; absent: 1;",
        r"process 3 promises ballot",
        r"process 3 accepts ballot",
        r"process 2 has the decision after \S+: generation 1 has 3 ranks \(lost ranks: 1; ",
        r"process 3, a spare, becomes rank 1",
    ]:
        assert re.search(pattern, everything), (pattern, everything)
    for _, message in LOG_LINE.findall(everything):
        assert re.search(r"(rank|process) \d", message), message
    assert SECRET not in everything


def test_debug_names_the_ranks_that_the_rendezvous_waits_for(start):
    first = start("init()", 0, 4, RANKMESH_LOG="debug")
    assert any(line.endswith("rank 0 is waiting for ranks 1-3\n") for line in first.stderr)


def test_info_shows_only_the_main_steps(run):
    logs = run(REGROUPS, 4, lost=1, RANKMESH_LOG="info")
    for text in logs.values():
        assert not messages(text, "debug")
        assert 3 <= len(messages(text, "info")) <= 8, text
    assert "all 4 processes have met" in logs[0]
    assert "has the decision" in logs[0]


def test_only_the_status_command_is_printed_by_default(run, port):
    line = f"rankmesh: to ask this job what it is doing: rankmesh status 127.0.0.1:{port}\n"
    assert run(REGROUPS, 4, lost=1) == {0: line, 2: "", 3: ""}


@pytest.mark.parametrize("level", ["warning", "error"])
def test_error_hides_warnings(run, tmp_path, level):
    key = tmp_path / "rankmesh/key"
    key.parent.mkdir()
    key.write_text("a key that others can read draws a warning")
    key.chmod(0o644)
    text = run("init().close()", 2, RANKMESH_LOG=level, RANKMESH_SECRET="")[0]
    assert ("rankmesh: warning: " in text) == (level == "warning"), text


def test_a_bad_level_is_refused(run):
    program = """
with pytest.raises(rankmesh.SetupError, match="RANKMESH_LOG holds .*debgu.*debug"):
    init()
"""
    run(program, 1, RANKMESH_LOG="debgu")


def assert_no_trace(text):
    assert "frame #" not in text, text
    assert "[c10d]" not in text, text


def test_losing_the_store_during_the_rendezvous_prints_no_stack_trace(start):
    host = """
store = dist.TCPStore("127.0.0.1", int(os.environ["MASTER_PORT"]), is_master=True)
store.wait(["rankmesh/0/arrived"])
os.kill(os.getpid(), signal.SIGKILL)
"""
    rank = """
with pytest.raises(rankmesh.PeerError, match="the store at .* is gone") as caught:
    init()
assert "frame #" not in str(caught.value)
"""
    start(host, 0, 1)
    assert_no_trace(stderr_of(start(rank, 1, 2, TORCHELASTIC_USE_AGENT_STORE="True")))


@pytest.mark.parametrize(
    "then",
    [
        "with pytest.raises(rankmesh.PeerError, match='is gone'): store.get('key')",
        "pgs.close()",
        "pgs.shrink('dp').close()",
    ],
    ids=["in a store call", "at close", "in a regroup"],
)
def test_losing_the_stores_host_prints_no_stack_trace(run, then):
    program = f"""
pgs = init(spares=0)
store = pgs.world.torch().get_group_store()
lose(pgs, 0)
{then}
"""
    for text in run(program, 3, lost=0).values():
        assert_no_trace(text)


def test_the_programs_own_c10d_warnings_show_while_our_call_is_stuck_on_a_frozen_store(run):
    program = """
pgs = init()
store = pgs.world.torch().get_group_store()
host = pgs.world.all_gather_object(os.getpid())[0]
if pgs.rank() == 0:
    pgs.world.barrier()
os.kill(host, signal.SIGSTOP)
moment = datetime.timedelta(milliseconds=100)
store.set_timeout(moment)
while True:
    with pytest.raises(rankmesh.TimeoutError) as caught:
        store.get("key")
    if "does not answer" in str(caught.value):
        break

own = dist.TCPStore("127.0.0.1", 0, is_master=True)
with pytest.raises(dist.DistStoreError):
    own.wait(["key"], moment)

os.kill(host, signal.SIGKILL)  # Only now does the call that we gave up on fail.
with pytest.raises(rankmesh.PeerError, match="is gone"):
    store.get("key")
"""
    text = run(program, 2, lost=0)[1]
    assert "[c10d] waitForInput" in text
    assert "frame #" not in text, text
