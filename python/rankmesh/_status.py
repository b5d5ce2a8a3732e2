"""Asks a running job what it is doing."""

import functools
import glob
import json
import os
import site
import sys
import sysconfig
from typing import Any

import torch

from . import _native


def status(address: str | None = None, *, secret: str | None = None) -> dict[str, Any]:
    """Returns the report that `rankmesh status --json` prints for the job at `address`.

    The address is "HOST:PORT", or a name that the job has printed. It defaults to $MASTER_ADDR and
    $MASTER_PORT, or else to this user's job on this host. The user who runs the job needs no
    `secret`, unless the job has $RANKMESH_SECRET set and this process does not. The report's
    "summary" is text for people to read.

    Raises SetupError if there is no such job, or if its secret is not known. If there are several,
    it raises an ArgumentError that lists them.
    """
    report: dict[str, Any] = json.loads(_native.ask_job(address or "", secret))
    return report


@functools.cache
def library_folders() -> list[str]:
    """Returns the folders of library code. A status shows the innermost frame outside them."""
    folders = {sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()}
    folders |= {os.path.dirname(torch.__file__), os.path.dirname(__file__)}
    folders |= set(filter(_holds_installed_packages, set(sys.path) - folders))
    return ["<frozen ", *(os.path.join(folder, "") for folder in folders)]


def _holds_installed_packages(folder: str) -> bool:
    """Recognises a folder of `pip install --target`, unless the program's own file is there too."""
    script = os.path.abspath(getattr(sys.modules["__main__"], "__file__", None) or os.sep)
    if not os.path.isabs(folder) or os.path.dirname(script) == os.path.normpath(folder):
        return False
    return any(glob.iglob("*.dist-info", root_dir=folder))
