import shutil

import pytest
from installing import ROOT


@pytest.fixture
def project(tmp_path):
    """A user's folder. It is removed afterwards, since a copy of torch takes gigabytes."""
    for name in ("hello.cc", "hello.yaml"):
        shutil.copy(ROOT / "examples" / name, tmp_path)
    yield tmp_path
    shutil.rmtree(tmp_path, ignore_errors=True)
