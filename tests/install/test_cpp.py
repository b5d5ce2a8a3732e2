"""Each way to install, outside the checkout, ends in a job of several ranks. They take minutes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CMAKE_CONSUMER = """
cmake_minimum_required(VERSION 3.24)
project(consumer CXX)
find_package(rankmesh 0.1 REQUIRED)
add_executable(hello hello.cc)
target_link_libraries(hello rankmesh::rankmesh)
"""
WORKSPACE = f"""
local_repository(name = "rankmesh", path = "{ROOT}")
load("@rankmesh//third_party:dependencies.bzl", "rankmesh_dependencies")
rankmesh_dependencies()
local_repository(name = "rules_cc", path = "{ROOT}/third_party/rules_cc")
"""
JOB = """
import torch, rankmesh
with rankmesh.init() as pgs:
    torch.distributed.all_reduce(x := torch.ones(1, device=pgs.device()), group=pgs.tp.torch())
    print("sum", x.item(), pgs.tp.remote(lambda: pgs.rank(), name="rank")())
"""


def run(*command, **options):
    result = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    assert result.returncode == 0, result.stdout[-6000:]
    return result.stdout


def environment(name):
    return Path(run(ROOT / "third_party/environments/ensure", name).splitlines()[-1])


@pytest.fixture
def project(tmp_path):
    for name in ("hello.cc", "hello.yaml"):
        shutil.copy(ROOT / "examples" / name, tmp_path)
    return tmp_path


def virtual_environment(base, folder):
    """One that has the torch of `base`."""
    run(base / "bin/python", "-m", "venv", "--system-site-packages", folder)
    return folder / "bin"


def check_package(programs, project):
    output = run(
        programs / "rankmesh",
        "run",
        "hello.yaml",
        "--",
        programs / "python",
        "-c",
        JOB,
        cwd=project,
    )
    assert "[rank 3] sum 2.0 2" in output
    assert "verified: " in run(programs / "rankmesh", "check", "hello.yaml", cwd=project)


def test_a_wheel_on_condas_torch(project):
    programs = virtual_environment(Path(sys.prefix), project / "venv")
    run(programs / "pip", "wheel", "--no-deps", ROOT, cwd=project)
    run(programs / "pip", "install", *project.glob("rankmesh-*.whl"))
    check_package(programs, project)


def test_a_git_url_on_pips_torch_takes_its_nccl(project):
    programs = virtual_environment(environment("cuda"), project / "venv")
    run(programs / "pip", "install", f"git+{ROOT.as_uri()}", cwd=project)
    check_package(programs, project)
    needs_gpu = [programs / "python", "-c", "import rankmesh; rankmesh.init(device='cuda')"]
    result = subprocess.run(
        needs_gpu, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True, text=True
    )
    assert "no GPU is visible" in result.stderr


def test_cmake_find_package(project):
    prefix = project / "prefix"
    run("cmake", "-S", ROOT, "-B", project / "library", f"-DLIBTORCH={environment('cuda')}")
    run("cmake", "--build", project / "library", "--parallel", str(os.cpu_count()))
    run("cmake", "--install", project / "library", "--prefix", prefix)
    shutil.rmtree(project / "library")
    (project / "CMakeLists.txt").write_text(CMAKE_CONSUMER)
    run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=project)
    run("cmake", "--build", "build", cwd=project)
    assert (
        run(prefix / "bin/rankmesh", "run", "hello.yaml", "--", "build/hello", cwd=project).count(
            "x is 2"
        )
        == 4
    )


def test_another_bazel_workspace_with_the_hosts_compiler(project):
    (project / "WORKSPACE").write_text(WORKSPACE)
    (project / "BUILD").write_text(
        'cc_binary(name = "hello", srcs = ["hello.cc"], deps = ["@rankmesh"])'
    )
    (project / ".bazelrc").write_text(
        "common --noenable_bzlmod "
        f"--override_repository=rules_java_builtin={ROOT}/third_party/rules_java\nbuild "
        "--cxxopt=-std=c++20\n"
    )
    tools = environment("bazel")
    bazel = [
        tools / "bin/bazel-real",
        f"--output_user_root={tools}/share/bazel",
        f"--output_base={project}/output",
        "--batch",
    ]
    variables = os.environ | {
        "JAVA_HOME": str(tools / "lib/jvm"),
        "LIBTORCH": str(environment("cuda")),
    }
    run(*bazel, "build", "//:hello", "@rankmesh//cli:rankmesh", cwd=project, env=variables)
    output = run(
        "bazel-bin/external/rankmesh/cli/rankmesh",
        "run",
        "hello.yaml",
        "--",
        "bazel-bin/hello",
        cwd=project,
    )
    assert output.count("x is 2") == 4
