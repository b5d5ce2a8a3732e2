"""A C++ program outside the checkout builds on rankmesh, and runs as a job of several ranks."""

import os
import shutil

import pytest
from installing import ROOT, check_cmake_client, environment, run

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


@pytest.mark.lengthy
def test_cmake_find_package(project):
    prefix = project / "prefix"
    run("cmake", "-S", ROOT, "-B", project / "library", f"-DLIBTORCH={environment('cuda')}")
    run("cmake", "--build", project / "library", "--parallel", str(os.cpu_count()))
    run("cmake", "--install", project / "library", "--prefix", prefix)
    shutil.rmtree(project / "library")
    check_cmake_client(prefix, project)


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
