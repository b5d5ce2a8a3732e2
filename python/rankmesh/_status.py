"""What a running job is doing."""

import json
import os
import site
import sysconfig
from typing import Any

import torch

from . import _native


def status(address: str | None = None, *, secret: str | None = None) -> dict[str, Any]:
    """What `rankmesh status --json` prints of the job at "HOST:PORT".

    The address is by default $MASTER_ADDR and $MASTER_PORT. The job's own user needs no `secret`,
    unless the job has set $RANKMESH_SECRET and this process has not. The report's "summary" is for
    people. Raises SetupError if there is no such job, or its secret is not known.
    """
    report: dict[str, Any] = json.loads(_native.ask_job(address or "", secret))
    return report


def library_folders() -> list[str]:
    """A rank's line is the innermost that is in none of these."""
    folders = {sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()}
    folders |= {os.path.dirname(torch.__file__), os.path.dirname(__file__)}
    return ["<frozen ", *(os.path.join(folder, "") for folder in folders)]
