"""The layers in tools/layers.bzl, which Bazel enforces, are those of the code and of the manual."""

import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]
LAYERS = runpy.run_path(str(ROOT / "tools/layers.bzl"))["LAYERS"]
BUILD_FILES = {
    str(path.parent.relative_to(ROOT)): path
    for folder in {layer.partition("/")[0] for layer in LAYERS}
    for path in (ROOT / folder).rglob("BUILD")
}


def test_every_package_of_the_library_is_a_layer():
    assert sorted(BUILD_FILES) == sorted(LAYERS)


def test_only_the_documented_targets_are_public():
    public = {name for name, path in BUILD_FILES.items() if "visibility:public" in path.read_text()}
    assert public == {"topology", "testing", "cli"}


def test_the_manual_lists_the_layers_from_the_top_down():
    section = (ROOT / "docs/internals.md").read_text().split("\n## ")[1]
    assert re.findall(r"^\| `([\w/]+)/` \|", section, re.M) == LAYERS[::-1]
