"""The examples of docs/status.md."""

import json
import os
import types

import torch
from manual import RANK, example

import rankmesh

FILES = {"dumps/0.json": example("diagnostics", "json_1")}
ELSEWHERE = {"rankmesh status": "tests/integration/manual_pages/test_debugging.py"}


def python_1(run):
    address = f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}"
    here = types.SimpleNamespace(status=lambda _: rankmesh.status(address))
    with rankmesh.init() as pgs:
        pgs.world.barrier()
        if RANK == 0:
            report, shown = run(pgs=pgs, rankmesh=here)["report"], example("status", "json_1")
            assert len(report["ranks"]) == 4
            assert report["ranks"][0].keys() == json.loads(shown)["ranks"][0].keys()
        pgs.world.barrier()


def python_2(run):
    with rankmesh.init() as pgs:
        pgs.tp.all_reduce(torch.ones(3))
        names = run(pgs=pgs)
    assert (names["calls"], names["size"]) == (1, 12)
