"""Loads torch's libraries, and checks that the extension was built for this version of them."""

from pathlib import Path

import torch

_built_for = Path(__file__).with_name("torch_version.txt").read_text(encoding="ascii").strip()
if not torch.__version__.startswith(_built_for + "."):
    raise ImportError(
        f"rankmesh was built for torch {_built_for}, and this is torch {torch.__version__}. "
        "c10d has no stable ABI, so build it again: pip install --force-reinstall --no-deps "
        "--no-cache-dir SOURCE"
    )
