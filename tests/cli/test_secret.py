"""`run` and `launch` pass on a secret that the user has set, and `status` reads one from a file."""

import os
import re

import pytest

GIVEN = "open sesame"
ONE_NODE = "{world_size: 2, runtime: {device: cpu}}"
TWO_NODES = "{world_size: 4, cluster: {ranks_per_node: 2}}"


def environment(**variables):
    return os.environ | {"RANKMESH_SECRET": "", "MASTER_ADDR": "localhost"} | variables


@pytest.mark.parametrize("secret", ["", GIVEN])
def test_run_passes_on_the_users_secret_and_sets_none_itself(rankmesh, spec, secret):
    command = ["run", spec(ONE_NODE), "--", "printenv", "RANKMESH_SECRET"]
    output = rankmesh(*command, env=environment(RANKMESH_SECRET=secret)).stdout
    assert re.findall(r"\] (.*)", output) == [secret] * 2


@pytest.fixture
def launch(rankmesh, spec, tmp_path):
    """Launchers that print their secret, their arguments and their key, each on a line."""
    programs = {
        name: 'printenv RANKMESH_SECRET; printf "%s\\n" "$*" "$RANKMESH_LAUNCH_KEY"'
        for name in ("srun", "mpirun", "torchrun")
    }
    for name, body in (programs | {"sbatch": "exec sh"}).items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)

    def run(text, launcher, *options, **variables):
        variables["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
        command = ["launch", spec(text), "--with", launcher, *options, "--", "train"]
        return rankmesh(*command, env=environment(**variables))

    return run


@pytest.mark.parametrize("launcher", ["slurm", "mpirun", "torchrun"])
def test_launch_passes_it_in_the_environment_alone(launch, launcher):
    without = launch(TWO_NODES, launcher)
    assert (without.stdout.splitlines()[0], without.stderr) == ("", "")
    assert launch(TWO_NODES, launcher, RANKMESH_SECRET=GIVEN).stdout.count(GIVEN) == 1
    script = launch(TWO_NODES, launcher, "--dry-run", RANKMESH_SECRET=GIVEN).stdout
    assert "train" in script
    assert GIVEN not in script


def test_open_mpi_is_told_to_carry_it_to_other_hosts_only_if_it_is_set(launch):
    assert " -x RANKMESH_SECRET " in launch(TWO_NODES, "mpirun", RANKMESH_SECRET=GIVEN).stdout
    assert "RANKMESH_SECRET" not in launch(TWO_NODES, "mpirun").stdout


@pytest.mark.parametrize(
    ("text", "launcher"), [(TWO_NODES, "slurm"), (TWO_NODES, "mpirun"), (ONE_NODE, "torchrun")]
)
def test_each_launch_draws_a_key_that_stands_on_no_command_line(launch, text, launcher):
    runs = [launch(text, launcher).stdout.splitlines() for _ in range(2)]
    keys = {lines[-1] for lines in runs}
    assert len(keys) == 2
    assert all(len(key) == 64 and key not in str([lines[:-1] for lines in runs]) for key in keys)


def test_a_rank_without_the_launchers_key_cannot_take_part(rankmesh, spec):
    program = 'test "$RANK" = 0 || unset RANKMESH_LAUNCH_KEY; exec rankmesh check "$RANKMESH_SPEC"'
    result = rankmesh("run", spec(ONE_NODE), "--", "sh", "-c", program, env=environment())
    assert result.returncode != 0
    assert "launcher's key" in result.stderr


def test_a_file_that_holds_no_secret_is_refused_and_not_quoted(rankmesh, port, tmp_path):
    def refusal(file):
        result = rankmesh("status", f"127.0.0.1:{port}", "--secret-file", file)
        assert result.returncode != 0
        assert len(result.stderr) < 400
        assert "sesame" not in result.stderr
        return result.stderr

    file = tmp_path / "secret"
    assert "No such file" in refusal(file)
    assert "Is a directory" in refusal(tmp_path)
    assert "too long" in refusal("x" * 10_000)
    assert "limit of 4096 bytes" in refusal("/dev/zero")
    for text, phrase in [
        ("\nsesame", "first line is empty"),
        ("sesame".ljust(4097), "limit of 4096 bytes"),
        ("sesame".ljust(4096), "there is no job"),
    ]:
        file.write_text(text)
        assert phrase in refusal(file)
