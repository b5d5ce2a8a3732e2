"""The programs in bench/frameworks, each under its framework's launcher, beside stock torch.

The same tests run on the CPU and, where torch has CUDA, on real or simulated GPUs.
"""

import functools
import re
import time

import pytest
from framework_jobs import LIMIT_S, ON_CPU, PROGRAMS, Switch, obstacle, started
from gpu_ranks import SIMULATED

lengthy = pytest.mark.lengthy
STALL = (PROGRAMS / "progress.py").read_text().partition("time.sleep(")[0].count("\n") + 1
AT_THE_STALL = rf"is at \S*progress\.py:{STALL} in end_step"


def start(name, *arguments, **options):
    if reason := obstacle(name):
        pytest.skip(reason)
    return started(name, *arguments, **options)


def train(name, switch, **options):
    with start(name, switch, **options) as job:
        reports, output = job.reports(), job.output()
    assert output.count("rankmesh status ") == int(switch is not Switch.OFF), output
    return reports


@functools.cache
def losses_on_stock(name):
    reports = train(name, Switch.OFF)
    assert not [group for report in reports for group in report.groups if "rankmesh" in group]
    losses = [report.losses for report in reports]
    assert losses[-1][-1] < 0.9 * losses[-1][0]
    # A real GPU's own kernels differ from run to run.
    return losses if ON_CPU or SIMULATED else [pytest.approx(own, rel=1e-4) for own in losses]


def check_beside_stock(name, switch, **options):
    reports = train(name, switch, **options)
    for report in reports:
        assert report.world == "rankmesh:world"
        assert all(group.startswith("rankmesh:") for group in report.groups), report.groups
    assert [report.losses for report in reports] == losses_on_stock(name)
    return reports


def wait_for(job, condition):
    deadline = time.monotonic() + LIMIT_S
    while not (result := condition()):
        assert job.process.poll() is None, job.output()
        assert time.monotonic() < deadline, job.output()
        time.sleep(0.2)
    return result


@pytest.mark.parametrize(
    ("name", "switch"),
    [
        pytest.param("Trainer", Switch.MODULE, marks=lengthy),
        pytest.param("Accelerate", Switch.VARIABLE, marks=lengthy),
        ("Lightning", Switch.MODULE),
        pytest.param("Lightning", Switch.INSTALL, marks=lengthy),
        pytest.param("ZeRO-2", Switch.MODULE, marks=lengthy),
        pytest.param("ZeRO-3", Switch.VARIABLE, marks=lengthy),
        pytest.param("Ray Train", Switch.VARIABLE, marks=lengthy),
    ],
)
def test_the_losses_are_those_of_stock_torch(name, switch):
    check_beside_stock(name, switch)


@lengthy
@pytest.mark.parametrize("switch", [Switch.VARIABLE, Switch.INSTALL])
def test_the_switch_reaches_a_ray_cluster_that_was_started_without_it(switch):
    check_beside_stock("Ray Train", switch, on_running_cluster=True)


@lengthy
def test_the_switch_reaches_ray_trains_workers_although_ray_was_initialised_first():
    first = "import ray; ray.init()"
    check_beside_stock("Ray Train", Switch.INSTALL, on_running_cluster=True, first_lines=first)


@lengthy
def test_torchtitans_groups_are_named_after_its_mesh():
    for report in check_beside_stock("torchtitan", Switch.VARIABLE):
        assert {"rankmesh:tp", "rankmesh:fsdp", "rankmesh:loss"} <= set(report.groups)


@pytest.mark.parametrize(
    ("name", "switch"),
    [
        pytest.param("Trainer", Switch.VARIABLE, marks=lengthy),
        ("Accelerate", Switch.MODULE),
        pytest.param("Lightning", Switch.VARIABLE, marks=lengthy),
        pytest.param("ZeRO-2", Switch.VARIABLE, marks=lengthy),
        pytest.param("ZeRO-3", Switch.INSTALL, marks=lengthy),
    ],
)
def test_status_names_a_stalled_rank_and_its_line(rankmesh, name, switch):
    with start(name, switch, "--stalling-rank", 1) as job:

        def verdict():
            text = rankmesh("status", f"127.0.0.1:{job.port}").stdout
            return text.startswith("the job is stuck") and text

        wait_for(job, (job.folder / "stalled").exists)
        text = wait_for(job, verdict)
    assert re.match(r"the job is stuck: rank 1\b.* is alive but late", text), text
    assert re.search(rf"rank 1 {AT_THE_STALL}", text), text


def error_of(name, switch, *flags, **options):
    with start(name, switch, *flags, **options) as job, pytest.raises(RuntimeError) as failure:
        job.reports()
    assert job.process.returncode > 0, "the job did not end by itself"
    return failure


@lengthy
@pytest.mark.parametrize(
    ("name", "culprit"), [("torchtitan", r"rank 1 \(.*\btp 1\b.*\)"), ("Ray Train", "rank 1")]
)
def test_the_frameworks_own_timeout_names_a_stalled_rank_and_its_line(name, culprit):
    failure = error_of(name, Switch.MODULE, "--stalling-rank", 1, "--timeout", 30)
    failure.match(f"{culprit}.* is alive but late")
    failure.match(f"rank 1 {AT_THE_STALL}")


@lengthy
def test_a_spec_of_the_torchtitan_preset_gives_the_coordinates_and_the_timeout(spec):
    path = spec("mesh: {preset: torchtitan, tensor_parallel_degree: 2}\nruntime: {timeout: 45s}")
    stall = ("--stalling-rank", 3)
    failure = error_of("torchtitan", Switch.MODULE, *stall, variables={"RANKMESH_SPEC": path})
    failure.match(r"rank 3 \(tp 1, dp_shard 1\).* is alive but late")
    failure.match(f"rank 3 {AT_THE_STALL}")


@lengthy
def test_a_spec_that_contradicts_torchtitans_mesh_is_refused(spec):
    path = spec("mesh: {preset: torchtitan, tensor_parallel_degree: 4}")
    failure = error_of("torchtitan", Switch.VARIABLE, variables={"RANKMESH_SPEC": path})
    failure.match(
        r"SpecError.*in the spec, the group \w+ of rank \d is .* but the program makes it"
    )


@lengthy
def test_a_spec_of_the_deepspeed_preset_names_its_groups(spec):
    variables = {"RANKMESH_SPEC": spec("mesh: {preset: deepspeed, num_stages: 2}")}
    for report in check_beside_stock("DeepSpeed's pipeline", Switch.VARIABLE, variables=variables):
        assert {"rankmesh:data", "rankmesh:pipe"} <= set(report.groups)


@lengthy
def test_a_spec_of_the_deepspeed_preset_gives_the_coordinates_and_the_timeout(spec):
    path = spec("mesh: {preset: deepspeed, num_stages: 2}\nruntime: {timeout: 45s}")
    stall = ("--stalling-rank", 3)
    failure = error_of(
        "DeepSpeed's pipeline", Switch.MODULE, *stall, variables={"RANKMESH_SPEC": path}
    )
    failure.match(r"rank 3 \(data 1, pipe 1\).* is alive but late")
    failure.match(f"rank 3 {AT_THE_STALL}")
