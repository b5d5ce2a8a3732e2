"""The examples of docs/status.md."""

import os
import types

from manual import RANK, example

import rankmesh

FILES = {"dumps/0.json": example("diagnostics", "json_1")}
ELSEWHERE = {"rankmesh status": "tests/python/test_status.py"}


def python_1(run):
    address = f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}"
    here = types.SimpleNamespace(status=lambda _: rankmesh.status(address))
    with rankmesh.init() as pgs:
        pgs.world.barrier()
        assert RANK > 0 or len(run(pgs=pgs, rankmesh=here)["report"]["ranks"]) == 4
        pgs.world.barrier()
