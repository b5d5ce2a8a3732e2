"""These tests run the real `rankmesh` and `torchrun`, which `./dev test` puts on PATH."""

import subprocess

import pytest
from ports import reserved_port


@pytest.fixture
def spec(tmp_path):
    def write(text):
        path = tmp_path / "my mesh.yaml"
        path.write_text(text)
        return str(path)

    return write


@pytest.fixture
def rankmesh():
    def run(*arguments, **options):
        return subprocess.run(
            ["rankmesh", *arguments], capture_output=True, text=True, timeout=120, **options
        )

    return run


@pytest.fixture
def port():
    with reserved_port() as reserved:
        yield reserved
