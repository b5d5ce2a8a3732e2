"""The `rankmesh` command of a wheel. It is outside the package to avoid importing torch."""

import os
import signal
import sys
from importlib import metadata
from pathlib import Path


def main() -> None:
    package = Path(__file__).with_name("rankmesh")
    built_for = (package / "torch_version.txt").read_text(encoding="ascii").strip()
    if not (installed := metadata.version("torch")).startswith(built_for + "."):
        sys.exit(
            f"rankmesh was built for torch {built_for}, and this is torch {installed}; build "
            "rankmesh again in this environment"
        )
    # Python ignores SIGPIPE, and the command would inherit that setting.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(package / "bin/rankmesh", ["rankmesh", *sys.argv[1:]])
