"""The examples of docs/remote-calls.md."""

import torch

import rankmesh

ELSEWHERE = {"export RANKMESH_SECRET": "tests/python/test_status.py"}


def python_1(run):
    with rankmesh.init() as pgs:
        names = run(pgs=pgs, x=2, score=lambda x, k: x * k)
    assert (names["s"], names["results"]) == (6, [6, 6])


def python_2(run):
    with rankmesh.init() as pgs:
        assert run(pgs=pgs)["score"](torch.ones(3)) == 3.0
