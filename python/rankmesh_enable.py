"""The entry point that `import torch` calls in every process.

It is outside the package, so that a process without RANKMESH_ENABLE imports nothing else.
"""

import importlib
import os
import sys

VARIABLE = "RANKMESH_ENABLE"
_VALUES = {"1": True, "true": True, "yes": True, "on": True}
_VALUES |= {"": False, "0": False, "false": False, "no": False, "off": False}


def is_enabled() -> bool:
    """Reads the variable, and ends the process with a message if it is neither on nor off."""
    value = os.environ.get(VARIABLE, "")
    if (enabled := _VALUES.get(value.strip().lower())) is None:
        sys.exit(f"rankmesh: {VARIABLE} is {value[:40]!r}, but must be 1 or 0")
    return enabled


def on_torch_import() -> None:
    """Imports rankmesh if it is enabled. The package installs itself at the end of its import.

    That also covers a program which imports rankmesh first, and so is still in that import now.
    """
    if is_enabled():
        importlib.import_module("rankmesh")
