"""Compares to_megatron() with what Megatron's own initialiser makes, on seeded random specs."""

import dataclasses
import random

import megatron_on_cpu  # noqa: F401

# isort: split
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.process_groups_config import ProcessGroupCollection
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
}


def members(value):
    if isinstance(value, list):
        return list(map(members, value))
    return dist.get_process_group_ranks(value) if value else None


def fields_of(collection):
    # The Gloo twins of the fake backend's groups would be real ones, and wait for their members.
    return {
        field.name: members(getattr(collection, field.name))
        for field in dataclasses.fields(collection)
        if not field.name.endswith("_gloo")
    }


def megatrons(mesh, world, rank):
    dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=world)
    parallel_state.initialize_model_parallel(
        **{ARGUMENTS[key]: value for key, value in mesh.items()}, create_gloo_process_groups=False
    )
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


parallel_state.destroy_model_parallel()
draw = random.Random(7)
compared = 0
while compared < 40:
    mesh = {key: draw.choice([1, 1, 2, 2, 3, 4]) for key in ("tp", "pp", "cp", "ep", "etp")}
    mesh["optimizer_instances"] = draw.choice([1, 2])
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
print("compared", compared)
