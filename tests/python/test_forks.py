"""A rank's forked children, as every DataLoader makes, and ranks that are themselves forked."""

import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import rankmesh

BACKENDS = pytest.mark.parametrize("backend", ["auto", "gloo"])
FORK = multiprocessing.get_context("fork")

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork.*:DeprecationWarning")


def exit_codes(port, backend, body):
    """Of two forked ranks. Their timeout is longer than they are waited for."""

    def be_rank(rank):
        torch.set_num_threads(1)
        os.environ.update(
            RANK=str(rank), WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port)
        )
        body({"runtime": {"device": "cpu", "cpu_backend": backend, "timeout": "10min"}})

    ranks = [FORK.Process(target=be_rank, args=(rank,)) for rank in range(2)]
    for each in ranks:
        each.start()
    # join() would also wait for a rank's children, which share its end of a pipe.
    deadline = time.monotonic() + 60
    while any(each.is_alive() for each in ranks) and time.monotonic() < deadline:
        time.sleep(0.02)
    codes = [each.exitcode for each in ranks]
    for each in ranks:
        each.kill()
    return codes


def in_child(body):
    child = FORK.Process(target=body, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0


def held():
    """This process's sockets, and its files and mappings of shared memory."""
    links = []
    for descriptor in Path("/proc/self/fd").iterdir():
        if descriptor.exists():
            links.append(str(descriptor.readlink()))
    links += Path("/proc/self/maps").read_text().splitlines()
    return {link for link in links if "socket:" in link or "memfd:rankmesh" in link}


def connect_everything(pgs):
    group, peer = pgs.dp, 1 - pgs.rank()
    group.serve("echo", lambda x: x)
    group.call(peer, "echo", 1)
    group.connect(peer)
    group.barrier()


@BACKENDS
def test_a_childs_calls_are_refused_and_its_closing_is_harmless(port, backend):
    def body(spec):
        with rankmesh.init(spec) as pgs:
            connect_everything(pgs)
            group, x = pgs.dp, torch.ones(1)
            on_torch, store = group.torch(), group.torch().get_group_store()
            pending = group.all_reduce_async(torch.ones(1))

            def child():
                for call in [
                    lambda: group.all_reduce(x),
                    lambda: group.cpu().barrier(),
                    lambda: group.send(x, 1 - pgs.rank()),
                    lambda: group.call(0, "echo", 1),
                    lambda: dist.all_reduce(x, group=on_torch),
                    lambda: store.set("key", "value"),
                    lambda: pgs.new_group("new", [0, 1]),
                    pending.wait,
                    pgs.commit_step,
                    pgs.regroup,
                    pgs.status,
                ]:
                    with pytest.raises(RuntimeError, match="forked child of the rank"):
                        call()
                assert (dist.get_rank(), group.size()) == (pgs.rank(), 2)
                group.close()
                pgs.abort()
                pgs.close()
                dist.destroy_process_group()

            in_child(child)
            pending.wait()
            group.all_reduce(x)
            assert (x.item(), group.call(0, "echo", 7)) == (2, 7)

    assert exit_codes(port, backend, body) == [0, 0]


@BACKENDS
def test_a_child_holds_the_programs_sockets_and_none_of_the_jobs(port, backend):
    def body(spec):
        before = held()
        with rankmesh.init(spec) as pgs:
            connect_everything(pgs)
            with_job = held()
            with socket.create_server(("127.0.0.1", 0)) as own:
                programs = {f"socket:[{os.fstat(own.fileno()).st_ino}]"}

                def child():
                    assert held() - before == programs

                in_child(child)
            # That starts a program without a fork.
            listing = subprocess.check_output(["/bin/ls", "-l", "/proc/self/fd"], close_fds=False)
            assert with_job - before
            assert not any(link in listing.decode() for link in with_job - before)
            pgs.dp.barrier()

    assert exit_codes(port, backend, body) == [0, 0]


@BACKENDS
def test_a_killed_rank_is_seen_as_dead_although_its_child_lives(port, backend):
    alive, release = os.pipe()

    def body(spec):
        os.close(release)
        spec["runtime"]["spares"] = 0
        pgs = rankmesh.init(spec)
        connect_everything(pgs)
        if pgs.rank() == 0:
            FORK.Process(target=os.read, args=(alive, 1)).start()
            pgs.dp.barrier()
            time.sleep(0.2)
            os.kill(os.getpid(), signal.SIGKILL)
        pgs.dp.barrier()
        for call in (pgs.dp.barrier, lambda: pgs.world.call(0, "echo", 1)):
            with pytest.raises(rankmesh.PeerError):
                call()
        with pgs.shrink("dp") as alone:
            assert alone.world_size() == 1

    try:
        assert exit_codes(port, backend, body) == [-signal.SIGKILL, 0]
    finally:
        os.close(release)
        os.close(alive)


def test_ctrl_c_interrupts_a_rank_that_was_forked_after_a_call(port):
    with rankmesh.init({"runtime": {"device": "cpu"}}) as alone:
        alone.world.barrier()

    def body(spec):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with rankmesh.init(spec) as pgs:
            pgs.dp.barrier()
            if pgs.rank() == 0:
                threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
                with pytest.raises(KeyboardInterrupt):
                    pgs.dp.barrier()
            pgs.world.barrier()

    assert exit_codes(port, "auto", body) == [0, 0]


def test_a_child_may_exit_through_the_with_block(rankmesh, spec):
    program = """
import os, sys, torch, rankmesh
with rankmesh.init() as pgs:
    pgs.dp.all_reduce_async(torch.ones(1)).wait()
    if (child := os.fork()) == 0:
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0
    pgs.dp.barrier()
"""
    path = spec("{world_size: 2, runtime: {device: cpu, cpu_backend: gloo}}")
    result = rankmesh("run", path, "--", sys.executable, "-c", program)
    assert result.returncode == 0, result.stderr
