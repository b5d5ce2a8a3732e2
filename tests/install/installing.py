"""What the tests of installing share."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DEBIAN_PACKAGES = Path(__file__).with_name("debian_packages.txt").read_text().split()
HIDE_THE_SYSTEMS_LIBRARIES = "-DCMAKE_IGNORE_PREFIX_PATH=/usr/local;/usr;/"
CMAKE_CLIENT = """
cmake_minimum_required(VERSION 3.24)
project(client CXX)
find_package(rankmesh 0.1 REQUIRED)
add_executable(hello hello.cc)
target_link_libraries(hello rankmesh::rankmesh)
"""


def run(*command, **options):
    result = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    assert result.returncode == 0, result.stdout[-6000:]
    return result.stdout


def environment(name):
    return Path(run(ROOT / "third_party/environments/ensure", name).splitlines()[-1])


def without_conda(folder):
    """The variables of a machine with no conda, nothing that conda installed, and no CUDA."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("CONDA", "MAMBA", "RANKMESH", "LIBTORCH", "PYTHON"))
    }
    nothing = str(folder / "nothing")
    return kept | {"PATH": "/usr/bin:/bin", "RANKMESH_CACHE": nothing, "CUDA_HOME": nothing}


def need_debians_packages():
    packages = " ".join(DEBIAN_PACKAGES)
    query = subprocess.run(f"dpkg -s {packages}", shell=True, capture_output=True)
    if query.returncode != 0:
        pytest.skip(f"needs: apt-get install {packages}")


def check_cmake_client(prefix, project, variables=None):
    options = {"cwd": project, "env": variables}
    (project / "CMakeLists.txt").write_text(CMAKE_CLIENT)
    run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", **options)
    run("cmake", "--build", "build", **options)
    output = run(prefix / "bin/rankmesh", "run", "hello.yaml", "--", "build/hello", **options)
    assert output.count("x is 2") == 4
    check_installed_headers(prefix / "include/rankmesh")

    (project / "CMakeLists.txt").write_text(CMAKE_CLIENT.replace("rankmesh 0.1", "rankmesh 0.0"))
    older = subprocess.run(["cmake", "-B", "build"], capture_output=True, text=True, **options)
    assert 'requested version "0.0"' in " ".join(older.stderr.split())


def check_installed_headers(folder):
    """Those that the manual and the examples name are there with what they include, and no more."""
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.cc")]
    wanted, needed = [name for page in pages for name in headers_in(page)], set()
    while wanted:
        if (name := wanted.pop()) not in needed:
            needed.add(name)
            wanted += headers_in(folder / name)
    assert {str(path.relative_to(folder)) for path in folder.rglob("*.h")} == needed
    assert not any(name.startswith(("comm/runtime/", "comm/core/")) for name in needed)


def headers_in(path):
    return re.findall(r"\brankmesh/([\w/]+\.h)\b", path.read_text())
