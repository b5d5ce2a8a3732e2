"""Each way to install with pip ends in a job of several ranks. Each takes minutes."""

import os
import shutil
import subprocess
import sys

import pytest
from installing import (
    ROOT,
    check_cmake_client,
    environment,
    need_debians_packages,
    run,
    without_conda,
)

NEWEST_TORCH = "2.16"
OTHERWISE_UNTESTED_TORCH = ("2.10", "2.12", "2.13", "2.15")
JOB = """
import torch, rankmesh
with rankmesh.init() as pgs:
    torch.distributed.all_reduce(x := torch.ones(1, device=pgs.device()), group=pgs.tp.torch())
    print("sum", x.item(), pgs.tp.remote(lambda: pgs.rank(), name="rank")())
"""
UNCHANGED = """
import torch.distributed as dist
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
print(dist.group.WORLD.group_name)
"""
VLLM_PLUGIN = """
import importlib.metadata, rankmesh.vllm
print(importlib.metadata.entry_points(group="vllm.general_plugins")["rankmesh"].load())
"""


def virtual_environment(python, project, *flags):
    run(python, "-m", "venv", *flags, project / "venv")
    return project / "venv/bin"


def build_sdist(programs, project):
    run(programs / "pip", "install", "build")
    run(programs / "python", "-m", "build", "--sdist", "--outdir", project, ROOT)
    return next(project.glob("*.tar.gz"))


def check_package(programs, project, variables=None):
    command, options = programs / "rankmesh", {"cwd": project, "env": variables}
    output = run(command, "run", "hello.yaml", "--", programs / "python", "-c", JOB, **options)
    assert "[rank 3] sum 2.0 2" in output
    assert "verified: " in run(command, "check", "hello.yaml", **options)
    (project / "unchanged.py").write_text(UNCHANGED)
    assert "rankmesh:world" in run(programs / "python", "-m", "rankmesh", "unchanged.py", **options)
    assert "<function register" in run(programs / "python", "-c", VLLM_PLUGIN, **options)


def check_what_differs_between_versions(programs, project, variables):
    """That is torch's DeviceMesh, and how Python shuts down."""
    command, options = programs / "rankmesh", {"cwd": project, "env": variables}
    run(programs / "pip", "install", "pytest", "numpy", env=variables)
    for ranks, job in ((8, "derived_meshes.py"), (2, "never_closes.py")):
        spec = project / "job.yaml"
        spec.write_text(
            f"{{world_size: {ranks}, mesh: {{tp: {ranks // 2}}}, runtime: {{device: cpu}}}}"
        )
        program = [programs / "python", ROOT / "tests/python/jobs" / job]
        assert run(command, "run", spec, "--", *program, **options).count("] done\n") == ranks


def check_nccl_is_built_in(programs, variables):
    needs_gpu = [programs / "python", "-c", "import rankmesh; rankmesh.init(device='cuda')"]
    result = subprocess.run(
        needs_gpu, env=variables | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True, text=True
    )
    assert "no GPU is visible" in result.stderr


@pytest.mark.lengthy
def test_an_sdist_on_condas_torch_and_libraries(project):
    programs = virtual_environment(sys.executable, project, "--system-site-packages")
    variables = os.environ | {"RANKMESH_LIBRARIES": str(environment("libraries"))}
    run(programs / "pip", "install", build_sdist(programs, project), env=variables)
    check_package(programs, project)


def test_an_sdist_without_conda_serves_python_and_a_cmake_client(project):
    """The environment that lends its Python and pip's torch has none of the libraries."""
    need_debians_packages()
    variables = without_conda(project)
    python = environment("cuda") / "bin/python"
    programs = virtual_environment(python, project, "--system-site-packages")
    scratch, prefix = project / "scratch", project / "prefix"
    shutil.unpack_archive(build_sdist(programs, project), scratch, filter="data")
    (source,) = scratch.iterdir()
    build = scratch / "build"
    run(programs / "pip", "install", f"--config-settings=build-dir={build}", source, env=variables)
    for component in ("runtime", "development"):
        run("cmake", "--install", build, "--prefix", prefix, "--component", component)
    shutil.rmtree(scratch)

    check_package(programs, project, variables)
    check_nccl_is_built_in(programs, variables)
    check_cmake_client(prefix, project, variables)


@pytest.mark.lengthy
def test_a_git_url_on_the_newest_torch_without_conda(project):
    need_debians_packages()
    variables = without_conda(project)
    programs = virtual_environment("/usr/bin/python3", project)
    run(programs / "pip", "install", "--no-compile", f"torch=={NEWEST_TORCH}.*", env=variables)
    run(programs / "pip", "install", f"git+{ROOT.as_uri()}", env=variables)
    check_package(programs, project, variables)
    check_what_differs_between_versions(programs, project, variables)
    check_nccl_is_built_in(programs, variables)


@pytest.mark.lengthy
@pytest.mark.parametrize("torch", OTHERWISE_UNTESTED_TORCH)
def test_a_wheel_for_the_oldest_python_needs_only_torch(project, torch):
    """The wheel is built from an sdist, without conda, in an environment that is then gone."""
    need_debians_packages()
    # From 2.15, torch needs Python 3.11, which is Debian 12's.
    python = "/usr/bin/python3" if torch >= "2.15" else environment("oldest_python") / "bin/python"
    variables = without_conda(project) | {"PYTHON": str(python)}
    run(ROOT / "tools/build_wheels.sh", project, torch, env=variables)
    (wheel,) = project.glob(f"rankmesh-*+torch{torch}-cp3*manylinux*.whl")
    programs = virtual_environment(python, project)
    run(programs / "pip", "install", "--no-compile", wheel, env=variables)
    check_package(programs, project, variables)
    check_what_differs_between_versions(programs, project, variables)
    check_nccl_is_built_in(programs, variables)

    (command,) = project.glob("venv/lib/python3.*/site-packages/rankmesh/bin/rankmesh")
    loaded = run("ldd", command, env=variables).splitlines()
    bundled = [line for line in loaded if "libyaml-cpp" in line or "libsodium" in line]
    assert [str(project) in line for line in bundled] == [True, True]
