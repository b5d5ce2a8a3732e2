"""The examples of docs/python.md."""

import torch
from manual import RANK

import rankmesh


def python_1(run):
    names = run(x=torch.ones(1, 1) * RANK, batch="abc")
    assert (names["y"].tolist(), names["lengths"]) == ([[1, 3]], [3, 3])
    assert names["plan"].world_size() == 1024


def python_2(run):
    with rankmesh.init() as pgs:
        layer = torch.nn.Linear(1, 1)
        model = run(pgs=pgs, model=layer)["model"]
        model(torch.ones(1) * RANK).backward()
        assert layer.weight.grad.item() == sum(pgs.dp.ranks()) / 2


def python_3(run):
    with rankmesh.init() as pgs:
        layer = torch.nn.Linear(4, 4)
        run(pgs=pgs, model=layer)
        assert layer.weight.to_local().shape == (2, 4)
