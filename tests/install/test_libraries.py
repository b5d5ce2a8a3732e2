"""Where CMake takes the small dependencies from. Nothing is compiled."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from installing import (
    DEBIAN_PACKAGES,
    HIDE_THE_SYSTEMS_LIBRARIES,
    ROOT,
    environment,
    need_debians_packages,
    without_conda,
)


@pytest.fixture
def configure(tmp_path):
    command = ["cmake", "-S", ROOT, "-B", tmp_path / "build", f"-DLIBTORCH={sys.prefix}"]
    return lambda variables, *flags: subprocess.run(
        [*command, *flags], env=variables, capture_output=True, text=True
    )


def prefixes(result):
    assert result.returncode == 0, result.stderr
    found = re.findall(r"^-- Found (\S+) in (.*)$", result.stdout, re.MULTILINE)
    return {name: Path(includes).parent for name, includes in found}


def test_the_distributions_packages_are_found_without_conda(configure, tmp_path):
    need_debians_packages()
    assert list(prefixes(configure(without_conda(tmp_path))).values()) == [Path("/usr")] * 9


def test_conda_gives_only_what_the_system_lacks(configure):
    need_debians_packages()
    variables = os.environ | {"PATH": f"/usr/bin:/bin:{os.environ['PATH']}"}
    conda = environment("libraries")
    found = prefixes(configure(variables, "-DCMAKE_IGNORE_PATH=/usr/share/cmake/CLI11"))
    assert found.pop("CLI") == conda
    assert set(found.values()) == {Path("/usr")}


def test_a_prefix_that_is_given_is_the_only_one(configure, tmp_path):
    conda = environment("libraries")
    result = configure(os.environ | {"RANKMESH_LIBRARIES": str(tmp_path)})
    assert "which lacks asio, CLI11 2.1," in " ".join(result.stderr.split())
    result = configure(os.environ | {"RANKMESH_LIBRARIES": str(conda)})
    assert set(prefixes(result).values()) == {conda}


def test_the_error_gives_the_line_that_the_manual_gives(configure, tmp_path):
    error = configure(without_conda(tmp_path), HIDE_THE_SYSTEMS_LIBRARIES).stderr
    line = re.search(r"apt-get install (.*)\n", error)
    tools = ["cmake", "g++", "python3-dev", "python3-venv"]
    assert sorted(line[1].split() + tools) == DEBIAN_PACKAGES
    assert line[0] in (ROOT / "docs/building.md").read_text()
