"""A C++ program outside the checkout builds on rankmesh, and runs as a job of several ranks."""

import os
import shutil

import pytest
from installing import ROOT, environment, run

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
BAZELRC = f"""
common --noenable_bzlmod --override_repository=rules_java_builtin={ROOT}/third_party/rules_java
build --cxxopt=-std=c++20
# The sandbox has a /tmp of its own, which would hide a checkout there.
build --sandbox_add_mount_pair=/tmp
"""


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


@pytest.mark.lengthy
def test_another_bazel_workspace_with_the_hosts_compiler(project):
    (project / "WORKSPACE").write_text(WORKSPACE)
    (project / "BUILD").write_text(
        'cc_binary(name = "hello", srcs = ["hello.cc"], deps = ["@rankmesh"])'
    )
    (project / ".bazelrc").write_text(BAZELRC)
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
