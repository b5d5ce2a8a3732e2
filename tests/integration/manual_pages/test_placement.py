"""The examples of docs/placement.md."""

import pytest
import torch
from manual import RANK, example, runs

import rankmesh
from rankmesh.testing import run_ranks


def test_the_first_spec_keeps_each_tp_ep_group_in_a_domain(spec):
    plan = rankmesh.plan(spec(example("placement", "yaml_1")))
    assert plan.world_size() == 288
    assert plan.groups("tp_ep") == plan.groups("domain")
    assert plan.groups("tp") == plan.groups("node")


@runs("python_1")
def test_three_levels_reduce_over_two_racks(spec):
    def body(pgs):
        names = {"rankmesh": rankmesh, "pgs": pgs, "gradients": torch.ones(3)}
        exec(example("placement", "python_1"), names)
        assert pgs["rack.0"].ranks() == pgs.node.ranks()
        return names["gradients"].tolist()

    sums = run_ranks(spec(example("placement", "yaml_2")), body, world_size=144)
    assert sums == [[144] * 3] * 144


def python_2(run):
    with rankmesh.init() as pgs:
        if RANK < 2:
            assert run(pgs=pgs)["pair"].all_gather_object(RANK) == [0, 1]
        if RANK in (1, 2):
            with pytest.raises(rankmesh.Error, match="within a node"):
                pgs.new_group("apart", [1, 2], within="node")
