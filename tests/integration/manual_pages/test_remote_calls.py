"""The examples of docs/remote-calls.md."""

import pytest
import torch
from manual import RANK

import rankmesh

ELSEWHERE = {"export RANKMESH_SECRET": "tests/python/test_status.py"}


def python_1(run):
    used = []
    with rankmesh.init() as pgs:
        names = run(pgs=pgs, x=torch.ones(2), use=used.append)
        assert [names["score"], names["later"].wait(), *used] == [6] * 4


def python_2(run):
    with rankmesh.init() as pgs:
        names = run(pgs=pgs, x=torch.ones(3))
    assert (type(names["total"]), names["total"]) == (float, 3)
    assert names["y"].tolist() == [1 + RANK % 2] * 3


def python_3(run):
    updates = []
    with rankmesh.init() as pgs:
        peers = pgs.cross_node
        run(peers=peers, update=lambda step: updates.append(1 / step))
        other = 1 - peers.rank()
        for call in [peers.call_async(other, "update", step) for step in (1, 2, 4)]:
            call.wait()
        with pytest.raises(rankmesh.RemoteError) as caught:
            peers.call(other, "update", 0)
    assert updates == [1, 0.5, 0.25]
    assert (caught.value.peer, caught.value.function) == (RANK ^ 2, "update")
    assert "ZeroDivisionError" in caught.value.reason
