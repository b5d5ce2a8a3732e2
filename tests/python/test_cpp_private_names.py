"""libtorch's private names stand in one header, where a release that lacks one fails to compile."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
HEADER = ROOT / "comm/core/torch_private.h"
FOLDERS = ["cli", "comm", "control", "groups", "python", "reshard", "testing", "topology"]

PRIVATE = re.compile(
    r"\b(?:at|c10|c10d|torch)(?:::\w+)*::(?:(?:impl|detail)::|_)\w+"
    r"|(?:\.|->)(?:_[a-z]|unsafe)\w+\("
    r"|\bFLAGS_\w+"
    # The protected members of c10d's classes are in camel case, which ours never are.
    r"|\b[a-z]+[A-Z]\w*_\b"
)


def private_names_in(text):
    return PRIVATE.findall(re.sub(r'//.*|"(?:\\.|[^"\\])*"', "", text))


def test_no_other_source_uses_one():
    sources = [
        path
        for folder in FOLDERS
        for kind in ("*.h", "*.cc")
        for path in (ROOT / folder).rglob(kind)
    ]
    found = {path: private_names_in(path.read_text()) for path in sources}
    assert [path for path, names in found.items() if names] == [HEADER], {
        str(path): names for path, names in found.items() if names and path != HEADER
    }


@pytest.mark.parametrize(
    "line",
    [
        "c10::impl::VirtualGuardImpl devices(type);",
        "at::_isnan(a)",
        "tensor.unsafeGetTensorImpl()",
        "range->_setAsync();",
        "backendTypeToBackend_.clear();",
        "FLAGS_caffe2_log_level = 2;",
    ],
)
def test_each_kind_of_private_name_is_recognised(line):
    assert private_names_in(line)
    assert not private_names_in("// " + line)
