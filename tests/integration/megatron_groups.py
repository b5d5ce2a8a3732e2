"""Compares to_megatron() with what Megatron's own initialiser makes, on seeded random specs."""

import dataclasses
import random
from collections import Counter
from unittest.mock import DEFAULT, patch

import megatron_on_cpu  # noqa: F401

# isort: split
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.process_groups_config import ProcessGroupCollection
from torch.distributed import new_group
from torch.testing._internal.distributed.fake_pg import FakeStore

import rankmesh
from rankmesh.testing import run_ranks

ARGUMENTS = {
    "tp": "tensor_model_parallel_size",
    "pp": "pipeline_model_parallel_size",
    "cp": "context_parallel_size",
    "ep": "expert_model_parallel_size",
    "etp": "expert_tensor_parallel_size",
    "hcp": "hierarchical_context_parallel_sizes",
    "optimizer_instances": "num_distributed_optimizer_instances",
    "order": "order",
    "expert_optimizer_instances": "expert_num_distributed_optimizer_instances",
    "gtp": "gtp_remat_size",
    "egtp": "expert_gtp_remat_size",
    "dynamic_cp": "dynamic_context_parallel",
    "min_dynamic_cp": "min_dynamic_context_parallel_size",
}


def members(value):
    if isinstance(value, list):
        return list(map(members, value))
    if isinstance(value, dict):
        return {size: members(group) for size, group in value.items()}
    return dist.get_process_group_ranks(value) if value else None


def fields_of(collection):
    return {
        field.name: members(getattr(collection, field.name))
        for field in dataclasses.fields(collection)
    }


def megatrons(mesh, world, rank):
    dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=world)
    # Real Gloo twins would wait for their members, and the barriers name a GPU.
    fake_group = lambda **options: new_group(**options | {"backend": None})  # noqa: E731
    with patch.multiple(dist, new_group=fake_group, barrier=DEFAULT):
        parallel_state.initialize_model_parallel(**{ARGUMENTS[key]: mesh[key] for key in mesh})
    fields = fields_of(ProcessGroupCollection.use_mpu_process_groups())
    parallel_state.destroy_model_parallel()
    dist.destroy_process_group()
    return fields


def ours(mesh, world, rank):
    return run_ranks(
        {"mesh": mesh},
        lambda pgs: pgs.rank() == rank and fields_of(pgs.to_megatron()),
        world_size=world,
    )[rank]


draw = random.Random(7)
compared, features = 0, Counter()
while compared < 150:
    mesh = {key: draw.choice([1, 1, 2, 2, 3, 4]) for key in ("tp", "pp", "cp", "ep", "etp")}
    for key in ("optimizer_instances", "expert_optimizer_instances", "gtp", "egtp"):
        if draw.random() < 0.4:
            mesh[key] = draw.choice([1, 2, 2, 3])
    if draw.random() < 0.4:
        mesh |= {"dynamic_cp": True, "min_dynamic_cp": draw.choice([1, 1, 2, 4])}
    mesh["order"] = "-".join([*draw.sample(["tp", "cp", "ep", "dp"], 4), "pp"])
    if mesh["cp"] == 4:
        mesh["hcp"] = [2, 2]
    world = draw.choice([12, 16, 24, 32, 48])
    try:
        rankmesh.plan({"mesh": mesh}, world_size=world)
    except rankmesh.SpecError:
        continue
    rank = draw.randrange(world)
    expected, actual = megatrons(mesh, world, rank), ours(mesh, world, rank)
    assert actual == expected, (
        mesh,
        world,
        rank,
        {k: (actual[k], v) for k, v in expected.items() if actual[k] != v},
    )
    compared += 1
    features.update(key for key, value in mesh.items() if value is True or value != 1)
assert min(features[key] for key in ARGUMENTS) >= 5, features
print("compared", compared)
