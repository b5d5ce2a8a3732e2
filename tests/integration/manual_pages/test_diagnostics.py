"""The examples of docs/diagnostics.md."""

import json

import pytest
import torch
from manual import example

import rankmesh

ELSEWHERE = {"./dev test": ".ci/run", "./dev simgpu gpu-test": ".ci/run"}


def python_1(run):
    reported = []
    with rankmesh.init() as pgs:
        if pgs.tp.rank() == 0:  # Its peer closes instead.
            run(group=pgs.tp, x=torch.ones(2), report=reported.extend)
            assert reported == [pgs.rank() + 1]


def python_2(run):
    with rankmesh.init() as pgs:
        run(pgs=pgs)
        with pytest.raises(rankmesh.NanError):
            pgs.tp.all_reduce(torch.tensor(torch.nan))
        with pytest.raises(rankmesh.MismatchError):
            pgs.tp.all_reduce(torch.ones(1 + pgs.tp.rank()))


def python_3(run):
    with rankmesh.init() as pgs:
        names = run(pgs=pgs, x=torch.ones(2, 3))
        assert pgs.trace() == []
    [shown] = json.loads(example("diagnostics", "json_1"))["entries"]
    assert names["last"].keys() == shown.keys() | {"duration_ms"}
    assert names["last"]["signature"] == shown["signature"]
    assert json.loads(names["text"])["entries"][-1] == names["last"]
