import json
import os
import shlex
import subprocess
import sys
import time

import pytest
from hosts import Host, finish, require_root
from pretrain_job import FLAGS, SCRIPT, VARIABLES, reports_in

# In the first attempt, rank 1 is killed while the others wait for it.
DIES_ONCE = """
import os, pathlib, rankmesh
with rankmesh.init() as pgs:
    pgs.world.barrier()
    if pgs.rank() == 1 and not (mark := pathlib.Path("died")).exists():
        mark.touch()
        os.kill(os.getpid(), 9)
    print(f"after the restart {pgs.world.all_gather_object(pgs.rank())}", flush=True)
"""

# Rank 0, which hosts the store, is killed.
RECOVERS = """
import os, time, rankmesh
with rankmesh.init() as pgs:
    if pgs.generation() == 0:
        pgs.world.barrier()
        if pgs.rank() == 0:
            os.kill(os.getpid(), 9)
        try:
            pgs.world.barrier()
        except rankmesh.PeerError:
            time.sleep(4)  # A launcher that ends the job has done so by then.
            pgs.regroup()
    print(f"went on with {pgs.world.all_gather_object(pgs.launcher_rank())}", flush=True)
"""

SLURM_CONF = """
ClusterName=test
SlurmctldHost=node1(10.77.0.1)
NodeName=node1 NodeAddr=10.77.0.1 CPUs=8 State=UNKNOWN
NodeName=node2 NodeAddr=10.77.0.2 CPUs=10 State=UNKNOWN
PartitionName=all Nodes=node[1-2] Default=YES State=UP
SlurmdParameters=config_overrides
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,bf_interval=1
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
"""


@pytest.mark.parametrize(
    ("launcher", "mpi"), [("torchrun", "mpi"), ("mpirun", "mpi"), ("mpirun", "mpich")]
)
def test_launch_delivers_the_spec_and_the_arguments(
    rankmesh, reporting_job, with_mpi, launcher, mpi
):
    arguments, check = reporting_job
    result = rankmesh("launch", "--with", launcher, *arguments, env=with_mpi(mpi))
    check(result.stdout + result.stderr)


@pytest.mark.parametrize(("mpi", "name"), [("mpi", "Open MPI"), ("mpich", "MPICH")])
def test_check_under_a_bare_mpirun(spec, with_mpi, mpi, name):
    command = [
        "mpirun",
        "-n",
        "4",
        "rankmesh",
        "check",
        spec("{mesh: {tp: 2}, runtime: {device: cpu}}"),
        "--json",
    ]
    report = json.loads(subprocess.check_output(command, env=with_mpi(mpi), timeout=120))
    assert (report["passed"], report["world_size"]) == (True, 4)
    assert name in report["launcher"]


@pytest.fixture
def megatron_job(spec, megatron_path):
    """The arguments of a `rankmesh launch`, whose spec gives Megatron a pipeline of two stages."""
    variables = [f"{name}={value}" for name, value in (megatron_path | VARIABLES).items()]
    program = ["env", *variables, sys.executable, "-m", "rankmesh.megatron", str(SCRIPT), *FLAGS]
    return [spec("{mesh: {pp: 2}, runtime: {device: cpu, timeout: 90s}}"), "--", *program]


def losses_by_rank(output):
    return [len(report["losses"]) for report in reports_in(output)]


@pytest.mark.parametrize(
    ("launcher", "mpi"), [("torchrun", "mpi"), ("mpirun", "mpi"), ("mpirun", "mpich")]
)
@pytest.mark.lengthy
def test_an_unchanged_megatron_program(rankmesh, megatron_job, with_mpi, launcher, mpi):
    result = rankmesh("launch", "--with", launcher, *megatron_job, env=with_mpi(mpi))
    assert (result.returncode, losses_by_rank(result.stdout)) == (0, [0, 16]), result.stderr


@pytest.fixture
def recovering_job(spec):
    path = spec("{world_size: 3, runtime: {device: cpu, timeout: 60s, spares: 2}}")
    return [path, "--", sys.executable, "-c", RECOVERS]


@pytest.mark.parametrize("mpi", ["mpi", "mpich"])
@pytest.mark.lengthy
def test_mpirun_lets_a_job_recover(rankmesh, recovering_job, with_mpi, mpi):
    result = rankmesh("launch", "--with=mpirun", *recovering_job, env=with_mpi(mpi))
    assert result.stdout.count("went on with [3, 1, 2]") == 3, result.stderr


@pytest.mark.lengthy
def test_torchrun_restarts_two_agents_after_a_worker_is_killed(tmp_path):
    require_root()
    torchrun = (
        "torchrun --nnodes=2 --max-restarts=3 --rdzv-backend=c10d "
        "--rdzv-endpoint=localhost:29400 --local-addr=127.0.0.1 --no-python"
    )
    with Host("alpha", tmp_path) as host:
        agents = [host.start(*torchrun.split(), sys.executable, "-c", DIES_ONCE) for _ in range(2)]
        outputs = list(map(finish, agents))
    assert (tmp_path / "died").exists()
    assert [output.count("after the restart [0, 1]") for output in outputs] == [1, 1]


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    """Runs a command beside a Slurm of two nodes, and waits for the jobs that it submits."""
    require_root("slurmctld", "slurmd", "sbatch", "munged")
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder))
    (folder / "munge.key").write_bytes(os.urandom(64))
    environment = os.environ | {"SLURM_CONF": str(folder / "slurm.conf"), "OMP_NUM_THREADS": "1"}
    with (
        (folder / "log").open("w") as log,
        Host("node1", folder, "10.77.0.2 node2\n") as host,
        Host("node2", folder, "10.77.0.1 node1\n") as other,
    ):
        host.join(other, "wire", "10.77.0.1", "10.77.0.2")
        files = [
            f"--{option}={folder}/munge.{name}"
            for option, name in [
                ("socket", "socket"),
                ("key-file", "key"),
                ("pid-file", "pid"),
                ("seed-file", "seed"),
            ]
        ]
        host.start("munged", "--foreground", "--force", *files, stdout=log)
        wait_for((folder / "munge.socket").exists)
        for node, daemon in [(host, "slurmctld"), (host, "slurmd"), (other, "slurmd")]:
            node.start(daemon, "-D", env=environment, stdout=log)
        states = "sinfo --noheader --Node --format=%t || true"
        wait_for(lambda: host.run("sh", "-c", states, env=environment).split() == ["idle"] * 2)

        def run(*command):
            output = host.run(*command, env=environment)
            wait_for(lambda: not host.run("squeue", "--noheader", env=environment))
            return output

        yield run


def test_launch_with_slurm(slurm, reporting_job, tmp_path):
    arguments, check = reporting_job
    slurm(
        "rankmesh",
        "launch",
        "--with",
        "slurm",
        f"--option=--output={tmp_path}/job output",
        *arguments,
    )
    check((tmp_path / "job output").read_text())


@pytest.mark.parametrize(("options", "cpus"), [([], 4), (["--option=--cpus-per-task=3"], 3)])
def test_slurm_gives_each_rank_its_share_of_the_smallest_node(slurm, spec, tmp_path, options, cpus):
    path = spec("{world_size: 4, cluster: {ranks_per_node: 2}, runtime: {device: cpu}}")
    options = ["--with=slurm", f"--option=--output={tmp_path}/log", *options]
    slurm("rankmesh", "launch", path, *options, "--", "printenv", "SLURM_CPUS_PER_TASK")
    assert (tmp_path / "log").read_text().split() == [str(cpus)] * 4


def test_spares_outside_the_segments_join_the_job(slurm, rankmesh, spec, tmp_path):
    # Slurm here has no blocks, so this runs the script of a job with three segments of two nodes
    # and a spare node on one node of each kind.
    text = """
        world_size: 12
        cluster: {ranks_per_node: 2, ranks_per_domain: 4}
        runtime: {device: cpu, timeout: 60s, spares: 1}"""
    options = ["--with=slurm", "--dry-run", f"--option=--output={tmp_path}/log"]
    script = rankmesh("launch", spec(text), *options, "--", sys.executable, "-c", RECOVERS).stdout
    assert "#SBATCH --segment=2\n" in script
    for large, small in [
        ("#SBATCH --segment=2\n", ""),
        ("--nodes=6", "--nodes=1"),
        ("--ntasks=12", "--ntasks=2"),
        ("RANKMESH_SET=''", "RANKMESH_SET='world_size=2\ncluster.ranks_per_domain=2'"),
    ]:
        assert large in script
        script = script.replace(large, small)
    (tmp_path / "job.sh").write_text(script)
    slurm("sbatch", tmp_path / "job.sh")
    assert (log := (tmp_path / "log").read_text()).count("went on with [2, 1]") == 2, log


@pytest.mark.lengthy
def test_a_slurm_job_outlives_its_first_task(slurm, recovering_job, tmp_path):
    options = ["--with=slurm", f"--option=--output={tmp_path}/log"]
    slurm("rankmesh", "launch", *options, *recovering_job)
    assert (log := (tmp_path / "log").read_text()).count("went on with [3, 1, 2]") == 3, log


@pytest.mark.lengthy
def test_an_unchanged_megatron_program_under_srun(slurm, megatron_job, tmp_path):
    slurm(
        "rankmesh", "launch", "--with", "slurm", f"--option=--output={tmp_path}/log", *megatron_job
    )
    assert losses_by_rank(log := (tmp_path / "log").read_text()) == [0, 16], log


def test_a_slurm_job_prints_the_command_that_asks_it(slurm, spec, tmp_path):
    program = (
        "import time, rankmesh; p = rankmesh.init(); time.sleep(600 * p.rank()); p.dp.barrier()"
    )
    launch = ["rankmesh", "launch", spec("{world_size: 2, runtime: {device: cpu}}"), "--with=slurm"]
    script = f"""cd {tmp_path}
        export XDG_STATE_HOME={tmp_path}
        job=$({shlex.join([*launch, "--option=--output=log", "--", sys.executable, "-c", program])})
        for _ in $(seq 300); do grep -qs 'rankmesh status' log && break; sleep 0.2; done
        sleep 2
        sh -c "$(grep -o 'rankmesh status.*' log) --json"
        scancel "${{job##* }}"
    """
    assert json.loads(slurm("bash", "-c", script))["verdict"]["culprits"] == [1]


def test_a_batch_shell_two_steps_at_once_and_torchrun_inside_a_step(slurm, spec, tmp_path):
    check = f"rankmesh check '{spec('runtime: {device: cpu, timeout: 60s}')}' --json"
    script = f"""cd {tmp_path}
        {check} >shell
        srun --exact -n 2 {check} >two & srun --exact -n 3 {check} >three; wait
        srun -n 1 torchrun --standalone --nproc-per-node=4 --no-python {check} >nested"""
    slurm("sbatch", "--ntasks=5", f"--output={tmp_path}/log", "--wrap", script)
    for name, ranks, launcher in [
        ("shell", 1, "torchrun"),
        ("two", 2, "srun"),
        ("three", 3, "srun"),
        ("nested", 4, "torchrun"),
    ]:
        report = json.loads((tmp_path / name).read_text())
        assert (report["passed"], report["world_size"]) == (True, ranks)
        assert launcher in report["launcher"]
