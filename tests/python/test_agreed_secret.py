"""Who can ask a job whose ranks have agreed on their secret."""

import json
import multiprocessing
import os
import stat
import subprocess

import pytest
from live_job import live_job, training

import rankmesh

CPU = {"runtime": {"device": "cpu"}}
NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="it needs root")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    monkeypatch.delenv("RANKMESH_SECRET", raising=False)
    return tmp_path


def ask_without_seeing_its_processes(job):
    """As from another host: only the home folder can give the secret."""
    apart = ["unshare", "--pid", "--fork", "--mount-proc"]
    if subprocess.run([*apart, "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not make namespaces")
    command = [*apart, "rankmesh", "status", job.address, "--json"]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


@needs_root
def test_another_user_cannot_ask():
    def ask_as_nobody():
        os.setgid(NOBODY)
        os.setuid(NOBODY)
        with pytest.raises(rankmesh.SetupError, match="ask as the job's own user"):
            rankmesh.status(job.address)

    with live_job(2, training(), CPU) as job:
        assert len(rankmesh.status(job.address)["ranks"]) == 2
        stranger = multiprocessing.get_context("fork").Process(target=ask_as_nobody)
        stranger.start()
        stranger.join()
        assert stranger.exitcode == 0


def test_the_home_folder_is_enough_and_killed_jobs_leave_one_private_file(home, monkeypatch):
    for _ in range(2):
        with live_job(2, training(), CPU) as job:
            assert len(json.loads(ask_without_seeing_its_processes(job).stdout)["ranks"]) == 2
            with monkeypatch.context() as other:
                other.setenv("HOME", str(home / "other"))
                assert "has a secret" in ask_without_seeing_its_processes(job).stderr
    [key] = [path for path in home.rglob("*") if path.is_file()]
    assert (stat.S_IMODE(key.stat().st_mode), key.stat().st_size) == (0o600, 32)


@pytest.mark.parametrize("folder", ["", "missing", "/proc"], ids=["unset", "missing", "read-only"])
def test_without_a_home_folder_the_job_runs_and_is_asked_on_its_host(home, monkeypatch, folder):
    monkeypatch.setenv("HOME", folder and str(home / folder))
    with live_job(2, training(), CPU) as job:
        assert "is not stuck" in job.ask().stdout
    assert list(home.iterdir()) == []


def test_a_key_that_others_can_read_is_not_used(home, capfd):
    key = home / ".local/state/rankmesh/key"
    key.parent.mkdir(parents=True)
    key.write_bytes(bytes(32))
    key.chmod(0o644)
    with live_job(2, training(), CPU) as job:
        key.chmod(0o600)
        assert "has a secret" in ask_without_seeing_its_processes(job).stderr
    assert "is not a key that only this user can read" in capfd.readouterr().err
