import os
import re

import pytest

GIVEN = "open sesame"
ONE_NODE = "{world_size: 2, runtime: {device: cpu}}"
TWO_NODES = "{world_size: 4, cluster: {ranks_per_node: 2}}"


def environment(**variables):
    return os.environ | {"RANKMESH_SECRET": "", "MASTER_ADDR": "localhost"} | variables


def test_run_gives_each_job_one_secret_unless_the_user_has(rankmesh, spec):
    def secrets(**variables):
        command = ["run", spec(ONE_NODE), "--", "printenv", "RANKMESH_SECRET"]
        return re.findall(r"\] (.*)", rankmesh(*command, env=environment(**variables)).stdout)

    first, second = secrets()
    assert first == second != secrets()[0]
    assert re.fullmatch("[0-9a-f]{64}", first)
    assert secrets(RANKMESH_SECRET=GIVEN) == [GIVEN] * 2


@pytest.fixture
def launch(rankmesh, spec, tmp_path):
    """Launchers that print their secret on one line, and their arguments on the next."""
    programs = {
        name: 'printenv RANKMESH_SECRET; echo "$@"' for name in ("srun", "mpirun", "torchrun")
    }
    for name, body in (programs | {"sbatch": "exec sh"}).items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)

    def run(text, launcher, *options, **variables):
        variables["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
        command = ["launch", spec(text), "--with", launcher, *options, "--", "train"]
        return rankmesh(*command, env=environment(**variables))

    return run


@pytest.mark.parametrize(
    ("text", "launcher"), [(TWO_NODES, "slurm"), (TWO_NODES, "mpirun"), (ONE_NODE, "torchrun")]
)
def test_launch_passes_it_in_the_environment_alone(launch, text, launcher):
    secret, arguments = launch(text, launcher).stdout.splitlines()
    assert re.fullmatch("[0-9a-f]{64}", secret)
    assert secret not in arguments + launch(text, launcher).stdout
    assert launch(text, launcher, RANKMESH_SECRET=GIVEN).stdout.count(GIVEN) == 1
    script = launch(text, launcher, "--dry-run", RANKMESH_SECRET=GIVEN).stdout
    assert "train" in script
    assert GIVEN not in script


def test_open_mpi_is_told_to_carry_it_to_other_hosts(launch):
    assert " -x RANKMESH_SECRET " in launch(TWO_NODES, "mpirun").stdout


def test_agents_on_several_nodes_cannot_draw_one_and_say_so(launch):
    assert "export one RANKMESH_SECRET" in launch(TWO_NODES, "torchrun").stderr
    given = launch(TWO_NODES, "torchrun", RANKMESH_SECRET=GIVEN)
    assert (given.stdout.splitlines()[0], given.stderr) == (GIVEN, "")
