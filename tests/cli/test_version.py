import re
from pathlib import Path

import torch

ROOT = Path(__file__).parents[2]


def test_version_names_rankmesh_and_its_torch(rankmesh):
    own = re.search(r'^version = "(.*)"$', (ROOT / "pyproject.toml").read_text(), re.M)[1]
    result = rankmesh("--version")
    assert (result.returncode, result.stderr) == (0, "")
    printed = re.fullmatch(r"rankmesh (\S+), built for torch (\d+\.\d+)\.\d+\n", result.stdout)
    assert printed[1] == own
    # A build runs with any patch release of its torch.
    assert torch.__version__.startswith(printed[2] + ".")
