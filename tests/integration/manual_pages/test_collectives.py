"""The examples of docs/collectives.md."""

import torch
from manual import RANK

import rankmesh


def python_1(run):
    with rankmesh.init() as pgs:
        names = run(group=pgs.tp, x=torch.full((2, 3), pgs.tp.rank() + 1.0))
    assert names["wide"].equal(torch.full((2, 6), 2.0))
    assert names["row"].equal(torch.full((1, 6), 4.0))
    assert names["received"].equal(torch.full((2, 3), 2.0))


def python_2(run):
    with rankmesh.init() as pgs:
        names = run(group=pgs.tp)
    assert (names["lengths"], names["settings"]) == ([10, 11], {"lr": 0.5})


def python_3(run):
    with rankmesh.init() as pgs:
        assert run(pgs=pgs, gradients=torch.ones(5))["gradients"].tolist() == [4] * 5


def python_4(run):
    x = torch.ones(1, 1, requires_grad=True)
    with rankmesh.init() as pgs:
        y = run(pgs=pgs, x=x, weight_shard=torch.full((1, 1), RANK % 2 + 1.0))["y"]
        y.sum().backward()
    assert (y.tolist(), x.grad.item()) == ([[1, 2]], 3)
