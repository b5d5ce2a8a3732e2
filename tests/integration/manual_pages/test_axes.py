"""The examples of docs/axes.md."""

import types

import torch
from manual import RANK, example

import rankmesh


def test_the_specs_have_the_groups_that_the_page_describes(spec):
    own = rankmesh.plan(spec(example("axes", "yaml_1")), world_size=32)
    assert own.mesh().axes() == {"ulysses": 2, "ring": 2, "pp": 2, "cfg": 2, "dp": 2}
    assert own.group_of("sp", 5) == [4, 5, 6, 7]
    vllm = rankmesh.plan(spec(example("axes", "yaml_2")), world_size=16)
    assert (vllm.group_of("tp", 0), vllm.group_of("pp", 0)) == ([0, 1, 2, 3], [0, 4])
    assert vllm.group_of("replica", 0) == [0, 8]


def python_1(run):
    axes = {"ulysses": 1, "ring": 2, "cfg": 2}
    spec = {"mesh": {"axes": axes}, "groups": {"sp": {"axes": ["ulysses", "ring"]}}}
    with rankmesh.init(spec, device="cpu") as pgs:
        names = run(pgs=pgs)
        assert names["ring"] is pgs.ring
        assert names["position"] == pgs.coordinates().ring == RANK % 2
        assert (names["sizes"], names["first"]) == (axes, 1)
        assert names["device_mesh"].mesh.tolist() == [[0, 1], [2, 3]]


def python_2(run):
    # test_torchtitan.py runs the real trainer.
    sizes = []
    world_size = torch.distributed.get_world_size
    run(runpy=types.SimpleNamespace(run_module=lambda *_, **__: sizes.append(world_size())))
    assert sizes == [4]
