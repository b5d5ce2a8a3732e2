"""`rankmesh status`, on jobs whose rank 0 hosts the store."""

import ctypes
import json
import multiprocessing
import os
import pty
import re
import signal
import socket
import subprocess
import sys
import threading
import time

import pytest
import torch
from live_job import LiveJob, live_job, load_batch, stalling, training

import rankmesh as library

CPU = {"runtime": {"device": "cpu"}}
SQUARE = {"mesh": {"tp": 2}} | CPU
SLEEPS_AT = f"live_job.py:{load_batch.__code__.co_firstlineno + 1} in load_batch"


def named(report):
    return sorted(straggler["rank"] for straggler in report["stragglers"])


def report_once(job, holds):
    deadline = time.monotonic() + 60
    while not holds(report := library.status(job.address)):
        assert time.monotonic() < deadline, report["summary"]
        time.sleep(0.1)
    return report


def test_a_sleeping_rank_and_its_line_are_named_and_the_others_folded():
    with live_job(8, stalling(2), {"mesh": {"tp": 8}} | CPU) as job:
        job.wait_for_step(3)
        text, report = job.ask().stdout, library.status(job.address)
    assert "the job is stuck: rank 2 (tp 2) never entered tp all_reduce #4" in text
    assert "ranks 0-1, 3-7 wait in tp.all_reduce #4" in text
    assert f"rank 2 is at {SLEEPS_AT}\n" in text
    assert text.count("in be_rank") == 2
    assert (report["verdict"]["cause"], report["verdict"]["culprits"]) == ("late", [2])
    assert (
        report["ranks"][2]["stack"][-1]
        == f"{os.path.dirname(load_batch.__code__.co_filename)}/{SLEEPS_AT}"
    )
    assert [rank["state"] for rank in report["ranks"]].count("waiting") == 7


def holds_the_gil():
    ctypes.PyDLL(None).sleep(600)
    os._exit(1)


def spins_in_a_régex():
    re.match("(a*)*b", "a" * 100)


def waits_in_a_library():
    threading.Event().wait()


@pytest.mark.parametrize("how", [holds_the_gil, spins_in_a_régex, waits_in_a_library])
def test_the_stack_is_read_whatever_the_thread_does_and_it_is_not_woken(how):
    with live_job(2, stalling(1, how=how), CPU) as job:
        job.wait_for_step(3)
        lines = [job.report()["ranks"][1]["line"] for _ in range(2)]
    assert lines == [f"test_status.py:{how.__code__.co_firstlineno + 1} in {how.__name__}"] * 2


def test_a_stack_that_changes_all_the_time_can_be_read():
    def recurse(depth):
        return depth and eval(compile("recurse(depth - 1)", "new.py", "eval"), locals() | scope)

    scope = {"recurse": recurse}
    with live_job(2, lambda _pgs, number: recurse(number % 200), CPU) as job:
        stacks = [
            rank["stack"] for _ in range(200) for rank in library.status(job.address)["ranks"]
        ]
    assert sum(f"{os.getcwd()}/new.py:1 in <module>" in stack for stack in stacks) > 200
    assert max(map(len, stacks)) == 128


@pytest.mark.parametrize("victim", [0, 1, 3])
@pytest.mark.parametrize(("fault", "state"), [("SIGSTOP", "stopped"), ("SIGKILL", "dead")])
def test_a_stopped_or_dead_rank_is_reported_even_if_it_hosts_the_store(victim, fault, state):
    with live_job(4, lambda *_: time.sleep(600), SQUARE) as job:
        os.kill(job.pids[victim], signal.Signals[fault])
        time.sleep(0.2)
        states = [rank["state"] for rank in job.report()["ranks"]]
    assert states == [state if rank == victim else "working" for rank in range(4)]


def test_the_verdict_names_a_stopped_rank_and_the_job_goes_on_when_it_does():
    with live_job(4, training(), SQUARE) as job:
        job.wait_for_step(2)
        os.kill(job.pids[3], signal.SIGSTOP)
        time.sleep(0.2)
        verdict = job.report()["verdict"]
        os.kill(job.pids[3], signal.SIGCONT)
        job.wait_for_step(max(job.steps) + 2)
        assert (verdict["cause"], verdict["culprits"]) == ("dead_or_frozen", [3])
        assert job.report()["verdict"] is None


def test_a_straggler_is_named_and_its_victims_are_not():
    with live_job(8, training({5: 0.02}), SQUARE) as job:
        job.wait_for_step(40)
        report = job.report()
    assert (named(report), report["verdict"]) == ([5], None)
    assert report["stragglers"][0]["late_ms"] == pytest.approx(20, abs=6)
    assert "straggler: rank 5 on node0 is" in report["summary"]


def test_late_ranks_that_share_a_node_are_said_to():
    with live_job(8, training({2: 0.02, 3: 0.02}), SQUARE, ranks_per_host=2) as job:
        job.wait_for_step(40)
        report = job.report()
    assert (named(report), report["stragglers_host"]) == ([2, 3], "node1")
    assert "all the late ranks share the node node1" in report["summary"]


@pytest.mark.parametrize("late", [[], [3]])
def test_a_pipelines_bubbles_and_uneven_stages_blame_nobody(late):
    def step(pgs, _number):
        stage, x = pgs.pp.rank(), torch.ones(4)
        for source, target in [(stage - 1, stage + 1), (stage + 1, stage - 1)]:
            if 0 <= source < 3:
                pgs.pp.recv(x, source)
            time.sleep(0.004 * (1 + stage) + 0.015 * (pgs.rank() in late))
            if 0 <= target < 3:
                pgs.pp.send(x, target)
        pgs.dp.all_reduce(x)
        pgs.world.barrier()

    with live_job(6, step, {"mesh": {"pp": 3}} | CPU) as job:
        job.wait_for_step(20)
        report = job.report()
    assert (named(report), report["verdict"]) == (late, None)


def pipeline(seconds_of_stage):
    """Returns a step in which four microbatches go forward through the stages, and then back."""

    def step(pgs, _number):
        group, x = pgs["pp"], torch.ones(4)
        stage = group.rank()
        for source, target in [(stage - 1, stage + 1)] * 4 + [(stage + 1, stage - 1)] * 4:
            if 0 <= source < group.size():
                group.recv(x, source)
            time.sleep(seconds_of_stage[stage])
            if 0 <= target < group.size():
                group.send(x, target)

    return step


def test_a_stage_of_one_rank_is_named_if_it_is_slow():
    spec = {"mesh": {"axes": {"fsdp": 1, "pp": 3}}} | CPU
    with live_job(3, pipeline([0.002, 0.02, 0.002]), spec) as job:
        job.wait_for_step(8)
        report = report_once(job, lambda report: report["slow_stages"])
        metrics = job.ask("--prometheus").stdout
    assert [(each["stage"], each["ranks"]) for each in report["slow_stages"]] == [(1, [1])]
    assert "slow stage: pipeline stage 1 (rank 1) works" in report["summary"]
    assert 'rankmesh_slow_stage_work_share{mesh="",stage="1"} ' in metrics


def test_no_stage_of_a_healthy_pipeline_is_named():
    with live_job(3, pipeline([0.01] * 3), {"mesh": {"pp": 3}} | CPU) as job:
        for step in (1, 4, 12):
            job.wait_for_step(step)
            assert library.status(job.address)["slow_stages"] == []


def test_a_straggler_is_named_under_ddp():
    models = []

    def step(pgs, number):
        if number == 0:
            models.append(
                torch.nn.parallel.DistributedDataParallel(
                    torch.nn.Linear(4, 4), process_group=pgs.dp.torch()
                )
            )
        time.sleep(0.03 if pgs.rank() == 1 else 0.01)
        models[0](torch.ones(4)).sum().backward()

    with live_job(3, step, CPU) as job:
        job.wait_for_step(30)
        assert named(job.report()) == [1]


def test_the_figures_are_read_from_the_library_and_printed_for_prometheus():
    def step(pgs, _number):
        for _ in range(2500):
            pgs.tp.all_reduce(torch.ones(3))
        pgs.reset_trace()
        time.sleep(0.3 * pgs.rank())
        pgs.tp.cpu().barrier()
        assert pgs.tp.stats()[:2] == (2500, 30_000)
        assert list(pgs.stats()) == ["tp", "tp.cpu"]
        assert (pgs.stats()["tp.cpu"].waiting_s > 0.2) == (pgs.rank() == 0)
        assert pgs.status()["ranks"][1 - pgs.rank()]["groups"]["tp"]["calls"] == 2500

    with live_job(2, lambda pgs, n: time.sleep(600) if n else step(pgs, n), SQUARE) as job:
        job.wait_for_step(1)
        lines = job.ask("--prometheus").stdout.splitlines()
    assert 'rankmesh_calls_total{rank="1",group="tp"} 2500' in lines
    assert 'rankmesh_bytes_total{rank="0",group="tp"} 30000' in lines
    assert {"rankmesh_stuck 0", "# TYPE rankmesh_waiting_seconds_total counter"} <= set(lines)
    assert all(re.fullmatch(r"# .*|\w+(\{.*\})? [\d.e-]+", line) for line in lines)


def test_a_job_of_one_rank_reports_itself():
    with library.init(CPU) as pgs:
        [own] = pgs.status()["ranks"]
    assert own["line"].endswith(" in test_a_job_of_one_rank_reports_itself")


def test_watch_redraws_and_names_cannot_steer_the_terminal():
    def sleep():
        time.sleep(600)

    sleep.__code__ = sleep.__code__.replace(co_name="\x1b]0;title\x07")
    terminal, its_side = pty.openpty()
    with live_job(2, stalling(1, how=sleep), CPU) as job:
        host, port = job.address.split(":")
        variables = os.environ | {"MASTER_ADDR": host, "MASTER_PORT": port}
        command = ["rankmesh", "status", "--watch"]
        watch = subprocess.Popen(command, stdout=its_side, stderr=subprocess.PIPE, env=variables)
        os.close(its_side)
        seen = b""
        while seen.count(b"?]0;title?") < 3:
            seen += os.read(terminal, 4096)
    assert seen.count(b"\x1b") == 2 * seen.count(b"\x1b[H\x1b[2J") >= 4
    assert job.address.encode() in watch.communicate(timeout=30)[1]
    os.close(terminal)


def test_the_secret_is_honoured(tmp_path):
    with live_job(2, training(), CPU, RANKMESH_SECRET="open sesame") as job:
        assert "has a secret; set RANKMESH_SECRET" in job.ask(RANKMESH_SECRET="").stderr
        with pytest.raises(library.SetupError, match="has another secret"):
            library.status(job.address, secret="wrong")
        assert "is not stuck" in job.ask(RANKMESH_SECRET="open sesame").stdout
        (file := tmp_path / "secret").write_text("open sesame\n")
        assert "is not stuck" in job.ask("--secret-file", str(file)).stdout


def test_what_is_no_job_is_said_in_one_line():
    def refusal(address, status=1):
        result = LiveJob(address, [], []).ask()
        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (status, "", 1)
        return result.stderr

    def answer_in_http(server):
        while True:
            try:
                with server.accept()[0] as client:
                    client.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            except OSError:
                if server.fileno() < 0:
                    return

    for serves in (False, True):
        with socket.create_server(("127.0.0.1", 0)) as server:
            server.settimeout(0.2)
            address = f"127.0.0.1:{server.getsockname()[1]}"
            if serves:
                (thread := threading.Thread(target=answer_in_http, args=[server])).start()
            assert "It is another program" in refusal(address)
    thread.join()
    assert f"there is no job at {address}" in refusal(address)
    store = torch.distributed.TCPStore("127.0.0.1", 0, is_master=True)
    assert "no ranks have met at it" in refusal(f"127.0.0.1:{store.port}")
    for malformed in ("localhost", "localhost:0", "localhost:65536", ":80", "localhost:8x"):
        assert "is not of the form HOST:PORT" in refusal(malformed, 2)


def test_warn_after_logs_the_verdict_once_and_fails_nothing(capfd):
    spec = {"mesh": {"tp": 2}, "runtime": {"device": "cpu", "warn_after": "1s"}}
    with live_job(4, stalling(3, how=lambda: time.sleep(4)), spec) as job:
        job.wait_for_step(10)
    [warning] = capfd.readouterr().err.split("rankmesh: warning: ")[1:]
    assert re.match(r"rank \d .* has waited in \w+\.all_reduce #4 for 1s\n  verdict: ", warning)
    assert re.search(r"rank 3 is at test_status\.py:\d+ in <lambda>", warning)


def test_a_job_whose_ranks_all_stop_making_calls_says_so_and_warns_once_for_each_stall(capfd):
    def step(pgs, number):
        pgs.world.barrier()
        if number == 20:
            go_on.wait()
        if number == 40:
            load_batch()

    go_on = multiprocessing.get_context("fork").Event()
    warning, log = "rankmesh: warning: no rank has made a call for 2s\n  rank 0 is at ", ""
    with live_job(2, step, {"runtime": {"device": "cpu", "warn_after": "2s"}}) as job:
        job.wait_for_step(20)
        report_once(job, lambda report: report["idle_s"] > 2)
        deadline = time.monotonic() + 60
        while warning not in (log := log + capfd.readouterr().err):
            assert time.monotonic() < deadline
            time.sleep(0.1)
        go_on.set()
        job.wait_for_step(40)
        report = report_once(job, lambda report: report["stalled"])
        metrics = dict(line.rsplit(" ", 1) for line in job.ask("--prometheus").stdout.splitlines())
    assert re.match(r"the job may be stuck: no rank has made a call for \d+ s\n", report["summary"])
    assert report["idle_s"] == min(rank["idle_s"] for rank in report["ranks"]) >= 5
    assert (metrics["rankmesh_stalled"], float(metrics["rankmesh_idle_seconds"]) >= 5) == (
        "1",
        True,
    )
    log += capfd.readouterr().err
    assert (log.count(warning), log.count(warning + SLEEPS_AT)) == (2, 1)


def test_no_stall_is_reported_while_some_ranks_make_calls_or_after_one_has_closed(capfd):
    def step(pgs, number):
        if pgs.rank() == 0:
            load_batch()
        pgs.tp.barrier()
        if number > 0 and closes.wait(0.01):
            pgs.close()
            load_batch()

    closes = multiprocessing.get_context("fork").Event()
    with live_job(2, step, {"runtime": {"device": "cpu", "warn_after": "1s"}}) as job:
        report = report_once(job, lambda report: report["ranks"][0]["idle_s"] > 1.5)
        assert (report["idle_s"], report["stalled"]) == (report["ranks"][1]["idle_s"], False)
        closes.set()
        report_once(job, lambda report: report["ranks"][1]["state"] == "closed")
        time.sleep(2.5)
    assert "warning" not in capfd.readouterr().err


@pytest.mark.parametrize("is_ours", [True, False])
def test_it_says_if_torchs_default_group_cannot_be_seen(is_ours):
    def step(pgs, number):
        if number > 0:
            holds_the_gil()
        if is_ours:
            pgs.world.torch()
            torch.distributed.new_group(
                backend="gloo"
            )  # It gets the name of torch's default group.
        else:
            torch.distributed.init_process_group("gloo")

    with live_job(2, step, CPU, GLOO_SOCKET_IFNAME="lo") as job:
        job.wait_for_step(1)
        report, metrics = library.status(job.address), job.ask("--prometheus").stdout
    assert report["foreign_default_group"] == (not is_ours)
    assert ("torch's default group is not rankmesh's" in report["summary"]) == (not is_ours)
    assert f"rankmesh_foreign_default_group {int(not is_ours)}\n" in metrics


def test_spares_and_the_generation_are_shown(port):
    def be_process(number):
        os.environ.update(RANK=str(number), WORLD_SIZE="5")
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
        pgs = library.init({"runtime": {"device": "cpu", "spares": 3}}, host=f"node{number}")
        while True:
            try:
                pgs.world.barrier()
                ready.set()
                time.sleep(0.05)
            except library.PeerError:
                ready.clear()
                pgs.regroup()

    context = multiprocessing.get_context("fork")
    ready, job = context.Event(), LiveJob(f"127.0.0.1:{port}", [], [])
    processes = [context.Process(target=be_process, args=(number,)) for number in range(5)]
    try:
        for process in processes:
            process.start()
        assert ready.wait(60)
        report = report_once(job, lambda report: all(each["host"] for each in report["spares"]))
        assert "generation 0; spares that are ready: 3 (launcher ranks 2-4)" in report["summary"]
        assert len(library.status(f"pid-{processes[4].pid}")["ranks"]) == 2
        processes[1].kill()
        deadline = time.monotonic() + 60
        while "rankmesh_generation 1\n" not in job.ask("--prometheus").stdout:
            assert time.monotonic() < deadline
        processes[4].kill()
        processes[4].join()
        report = library.status(job.address)
        assert report["spares"] == [
            {"launcher_rank": 3, "state": "waiting", "host": "node3"},
            {"launcher_rank": 4, "state": "dead", "host": ""},
        ]
        assert "generation 1; spares that are ready: 1 (launcher rank 3)" in report["summary"]
        assert "the spare with launcher rank 4 is dead" in report["summary"]
        assert "rankmesh_spares 1\n" in job.ask("--prometheus").stdout
    finally:
        for process in processes:
            process.kill()
            process.join()


def test_a_served_function_that_hangs_is_shown_and_the_verdict_points_into_it():
    def step(pgs, _number):
        pgs.world.serve("other", waits_in_a_library)
        pgs.world.serve("reward", load_batch)
        pgs.world.barrier()
        if pgs.rank() == 0:
            _other = pgs.world.call_async(1, "other")
            pgs.world.call(1, "reward")
        threading.Event().wait()

    with live_job(2, step, CPU) as job:
        report = report_once(job, lambda report: "reward" in str(report["verdict"]))
        text = job.ask().stdout
    assert report["verdict"]["text"].endswith(f"\n  rank 1 is at {SLEEPS_AT}")
    assert f"rank 1, serving 'reward' on world:\n  {SLEEPS_AT}\n" in text
    lines = {each["function"]: each["line"].split()[-1] for each in report["ranks"][1]["serving"]}
    assert lines == {"other": "waits_in_a_library", "reward": "load_batch"}
    assert report["ranks"][1]["line"].endswith(" in step")


SLEEPS = """
import time, rankmesh
def load_batch(): time.sleep(600)
pgs = rankmesh.init()
pgs.world.barrier()
print("ready", flush=True)
load_batch() if pgs.rank() == 1 else pgs.world.barrier()
"""
AFTER_TORCH = "import torch.distributed as d; d.init_process_group('gloo')\n" + SLEEPS


@pytest.mark.parametrize(
    ("start", "program"),
    [("run", SLEEPS), ("launch --with torchrun", SLEEPS), ("run", AFTER_TORCH)],
    ids=["run", "torchrun", "on torch's store"],
)
def test_run_and_launch_print_a_command_that_works(spec, tmp_path, start, program):
    path = spec("{world_size: 2, runtime: {device: cpu}}")
    variables = {"RANKMESH_SECRET": "", "XDG_STATE_HOME": str(tmp_path)}
    command = ["rankmesh", *start.split(), path, "--", sys.executable, "-c", program]
    with subprocess.Popen(
        command,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as job:
        try:
            output = ""
            while output.count("ready") < 2 and (line := job.stdout.readline()):
                output += line
            [printed] = re.findall("rankmesh status .*", output)
            report = json.loads(subprocess.check_output(f"{printed} --json", shell=True))
        finally:
            job.terminate()
    assert report["ranks"][1]["line"] == f"<string>:{3 + (program != SLEEPS)} in load_batch"
