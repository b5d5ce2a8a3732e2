"""The scripts. tests/integration runs them with the real launchers."""

import pytest

TWO_NODES = "{world_size: 16, cluster: {ranks_per_node: 8}, runtime: {device: cuda}}"


@pytest.fixture
def script(rankmesh, spec):
    def dry_run(text, launcher, *options):
        return rankmesh(
            "launch", spec(text), "--with", launcher, "--dry-run", *options, "--", "train", "a b"
        )

    return dry_run


def test_nodes_and_ranks_come_from_the_spec(script):
    slurm = script(TWO_NODES, "slurm", "--option=--comment=two words").stdout.splitlines()
    for option in [
        "--nodes=2",
        "--ntasks=16",
        "--ntasks-per-node=8",
        "--gpus-per-node=8",
        '"--comment=two words"',
    ]:
        assert f"#SBATCH {option}" in slurm
    assert slurm[-1] == "exec srun --kill-on-bad-exit=1 --cpus-per-task=\"$cpus\" train 'a b'"
    assert "torchrun --nnodes=2 --nproc-per-node=8 " in script(TWO_NODES, "torchrun").stdout
    assert "mpirun -n 32 " in script(TWO_NODES, "mpirun", "--set", "world_size=32").stdout


@pytest.mark.parametrize(
    ("runtime", "option", "asks"),
    [
        ("{}", "--time=1", True),
        ("{backend: nccl}", "--gres=tmp:1G", True),
        ("{device: cpu}", "--time=1", False),
        ("{backend: gloo}", "--time=1", False),
        ("{}", "--gres=gpu:h100:2", False),
        ("{device: cuda}", "--gpus-per-task=1", False),
    ],
)
def test_slurm_is_asked_for_gpus_unless_the_job_needs_none_or_names_them(
    script, runtime, option, asks
):
    result = script(f"{{world_size: 2, runtime: {runtime}}}", "slurm", f"--option={option}")
    assert result.returncode == 0, result.stderr
    assert ("#SBATCH --gpus-per-node=2\n" in result.stdout) == asks


def test_a_short_last_node(script):
    assert "--distribution=plane=8" in script(TWO_NODES, "slurm", "--set", "world_size=12").stdout
    assert "8 does not divide 12" in script(TWO_NODES, "torchrun", "--set", "world_size=12").stderr


@pytest.mark.parametrize(
    ("text", "arguments", "phrase"),
    [
        ("world_size: 4096", ["slurm"], "set cluster.ranks_per_node"),
        (TWO_NODES, ["slurm", "--option=--time=1\nrm x"], "one line"),
        (TWO_NODES, ["pbs"], "slurm"),
        ("{world_size: 2, runtime: {spares: 1}}", ["torchrun"], "could never regroup"),
    ],
)
def test_refusals(script, text, arguments, phrase):
    result = script(text, *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert phrase in result.stderr


@pytest.mark.parametrize(
    ("ranks", "options", "segment", "per_domain"),
    [
        (144, [], 18, None),
        (32, [], 8, None),
        (128, [], 16, 64),
        (128, ["--option=--segment=4"], 4, None),
        (76, [], 1, 4),
    ],
)
def test_slurm_is_asked_for_segments_that_fit_the_domains(
    script, ranks, options, segment, per_domain
):
    text = f"{{world_size: {ranks}, cluster: {{ranks_per_node: 4, ranks_per_domain: 72}}}}"
    lines = script(text, "slurm", *options).stdout.splitlines()
    assert [line for line in lines if "--segment" in line] == [f"#SBATCH --segment={segment}"]
    changed = f"cluster.ranks_per_domain={per_domain}" if per_domain else "''"
    assert f"export RANKMESH_SET={changed}" in lines


def test_slurm_is_asked_for_the_spares_and_not_to_end_the_job(script):
    text = "{world_size: 16, cluster: {ranks_per_node: 8}, runtime: {spares: 8}}"
    words = script(text, "slurm").stdout.split()
    assert {"--nodes=3", "--ntasks=24", "--no-kill", "--kill-on-bad-exit=0"} <= set(words)


@pytest.mark.parametrize(("spares", "nodes", "tasks"), [(4, 1, 4), (1, 1, 1), (6, 2, 6)])
def test_spares_do_not_shrink_the_segments(script, spares, nodes, tasks):
    text = "{world_size: 144, cluster: {ranks_per_node: 4, ranks_per_domain: 72}}"
    written = script(text, "slurm", f"--set=runtime.spares={spares}", "--option=-pgb200").stdout
    ranks, others = (set(part.split()) for part in written.split("#SBATCH hetjob\n"))
    assert {"--nodes=36", "--ntasks=144", "--segment=18", "-pgb200"} <= ranks
    assert {f"--nodes={nodes}", f"--ntasks={tasks}", "-pgb200", "--het-group=0,1"} <= others
    assert written.count("--segment") == 1


def test_spares_that_fit_into_the_segments_stay_in_them(script):
    text = "{world_size: 64, cluster: {ranks_per_node: 4, ranks_per_domain: 72}}"
    written = script(text, "slurm", "--set=runtime.spares=8").stdout
    assert "--segment=18\n" in written
    assert "hetjob" not in written


@pytest.mark.parametrize(
    ("option", "is_exclusive"),
    [("--comment=-c", True), ("-c4", False), ("--cpus-per-gpu=8", False), ("--overcommit", False)],
)
def test_slurm_is_asked_for_whole_nodes_unless_the_user_chooses_the_cpus(
    script, option, is_exclusive
):
    written = script(TWO_NODES, "slurm", f"--option={option}").stdout
    assert ("#SBATCH --exclusive\n" in written) == is_exclusive


def test_a_segment_must_let_every_within_hold(script):
    text = """
        world_size: 24
        cluster: {ranks_per_node: 2, ranks_per_domain: 10}
        groups: {these: {ranks: [MEMBERS], within: domain}}"""
    assert "--segment=3\n" in script(text.replace("MEMBERS", "[7, 8]"), "slurm").stdout
    refused = script(text.replace("MEMBERS", "[0, 9]"), "slurm")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "segments must divide the job's 12 nodes" in refused.stderr
    wide = """
        mesh: {tp: 16}
        groups: {tp: {within: domain}}
        cluster: {ranks_per_node: 4, ranks_per_domain: 72}"""
    assert "--segment=16\n" in script(wide, "slurm", "--world-size=128").stdout
    assert "--segment=12\n" in script(wide, "slurm", "--world-size=144").stdout
    assert "--segment" not in script(TWO_NODES, "slurm").stdout
