"""The examples of docs/python.md."""

import torch
from manual import RANK
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import rankmesh


def python_1(run):
    names = run(x=torch.ones(1, 1) * RANK, batch="abc")
    assert (names["y"].tolist(), names["lengths"]) == ([[1, 3]], [3, 3])


def python_2(run):
    with rankmesh.init() as pgs:
        layer = torch.nn.Linear(4, 4)
        tools = {"DistributedDataParallel": DistributedDataParallel, "fully_shard": fully_shard}
        run(pgs=pgs, model=layer, **tools)
        assert layer.weight.to_local().shape == (2, 4)
