"""Prints, for many degrees, torchtitan's groups of some rank, or null where it refuses them."""

import itertools
import json

import torch
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore

torch._utils._get_available_device_type = lambda: "cpu"
from torchtitan.distributed import ParallelDims  # noqa: E402

WORLD = 24
CHOICES = {
    "dp_replicate": [1, 2],
    "dp_shard": [-1, 2],
    "cp": [1, 3],
    "tp": [1, 2, 4],
    "pp": [1, 2],
    "ep": [1, 2, 6],
    "etp": [1, 2],
}

for number, values in enumerate(itertools.product(*CHOICES.values())):
    sizes, rank = dict(zip(CHOICES, values, strict=True)), number * 7 % WORLD
    dist.init_process_group("fake", rank=rank, world_size=WORLD, store=FakeStore())
    try:
        dims = ParallelDims(**sizes, world_size=WORLD)
        dims.build_mesh()
        groups = {name: mesh.mesh.tolist() for name, mesh in dims._meshes.items()}
    except (AssertionError, RuntimeError, ValueError):
        groups = None
    print(json.dumps([WORLD, sizes, rank, groups]))
    dist.destroy_process_group()
