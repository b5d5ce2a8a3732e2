"""Runs a Megatron program, unchanged, on rankmesh's groups."""

import argparse
import runpy
import sys
from pathlib import Path

from ..errors import SetupError, SpecError
from . import install


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m rankmesh.megatron", description=__doc__)
    parser.add_argument("-m", dest="is_module", action="store_true", help="SCRIPT names a module")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="SCRIPT ARG...")
    options = parser.parse_args()
    if not options.command:
        parser.error("name the script to run")
    script = options.command[0]
    if not options.is_module and not Path(script).exists():
        parser.error(f"there is no file {script!r}")
    try:
        install()
    except (SetupError, SpecError) as error:
        parser.exit(2, f"rankmesh: {error}\n")

    sys.argv = options.command
    if options.is_module:
        runpy.run_module(script, run_name="__main__", alter_sys=True)
        return
    # `python -m` put the working directory first, but `python SCRIPT` puts the script's folder.
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = str(Path(script).resolve().parent)
    runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    main()
