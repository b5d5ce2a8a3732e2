import copy
from datetime import timedelta
from unittest.mock import Mock

import pytest
import torch.distributed as dist

import rankmesh


def test_a_path_a_dict_and_keywords_give_the_same_plan(spec):
    plans = [
        rankmesh.plan(spec("world_size: 8\nmesh: {tp: 2, pp: 2}")),
        rankmesh.plan(
            {
                "world_size": 8,
                "mesh": {"tp": 4, "pp": 2},
                "runtime": {"timeout": timedelta(seconds=5)},
            },
            tp=2,
        ),
        rankmesh.plan(world_size=8, tp=2, pp=2),
    ]
    for plan in plans:
        assert plan.groups("dp") == [[0, 2], [1, 3], [4, 6], [5, 7]]
        assert plan.mesh().coordinates(7) == rankmesh.Coordinates(tp=1, cp=0, dp=1, pp=1)
        assert (plan.mesh().rank_at(tp=1, pp=1), plan.mesh().next_stage(1)) == (5, 5)
        assert plan.group_of("pos_embd", 7) is None
        assert repr(plan) == "<Plan of 8 ranks: <Mesh world=8 tp=2 pp=2 dp=2 etp=2 edp=2>>"


def test_spec_errors_have_their_place(spec):
    with pytest.raises(rankmesh.SpecError, match="did you mean 'tp'") as caught:
        rankmesh.plan(spec("mesh:\n  tpp: 2"))
    assert (caught.value.line, caught.value.column) == (2, 3)
    with pytest.raises(rankmesh.SetupError, match="needs 2 ranks"):
        rankmesh.init(tp=2)


def test_a_collection_starts_empty_and_takes_anything():
    pgs = rankmesh.ProcessGroupCollection()
    pgs.tp = tp = Mock(spec=dist.ProcessGroup)
    pgs.hcp = [a, b] = [Mock(), Mock()]
    pgs["mine"] = a
    assert pgs.tp is pgs["tp"] is tp
    assert pgs.hcp == pgs.levels("hcp") == [a, b]
    assert pgs["hcp.1"] is b
    assert pgs.names() == ["hcp.0", "hcp.1", "mine", "tp"]
    assert not hasattr(pgs, "cp")
    assert not hasattr(pgs, "mine")
    with pytest.raises(KeyError, match="filled by hand"):
        pgs["cp"]
    other = copy.copy(pgs)
    del other.tp
    assert ("tp" in pgs, "tp" in other) == (True, False)


def test_every_public_name_has_a_docstring():
    for name in rankmesh.__all__:
        thing = getattr(rankmesh, name)
        members = vars(thing) if isinstance(thing, type) else {}
        for each in [thing, *(v for k, v in members.items() if callable(v) and k[0] != "_")]:
            assert each.__doc__, each


def test_init_refuses_a_world_size_that_the_spec_contradicts():
    with pytest.raises(rankmesh.SpecError, match="world_size 4"):
        rankmesh.init({"world_size": 4}, store=dist.HashStore(), rank=0, world_size=1)
    with pytest.raises(rankmesh.SpecError, match="world_size 4"):
        rankmesh.init({"world_size": 4}, world_size=1)
    with rankmesh.init({"world_size": 1}, world_size=1) as pgs:
        assert pgs.world_size() == 1


def test_a_meshs_own_axes_are_coordinates():
    mesh = rankmesh.plan(axes={"ulysses": 2, "ring-attn": 3, "pp": "auto"}, world_size=12).mesh()
    assert mesh.axes() == {"ulysses": 2, "ring-attn": 3, "pp": 2}
    assert (mesh.sizes().world, mesh.sizes().ulysses) == (12, 2)
    assert mesh.coordinates(9) == (1, 1, 1)
    assert (mesh.coordinates(10).ulysses, mesh.coordinate("ring-attn", 10)) == (0, 2)
    assert mesh.rank_at(pp=1, ulysses=1) == 7
    titan = rankmesh.plan(preset="torchtitan", tp=2, ep=4).mesh()
    assert (titan.coordinates(3).ep, titan.rank_at(ep=2)) == (3, 2)
    with pytest.raises(rankmesh.ArgumentError, match="not those of one grid"):
        titan.rank_at(tp=1, ep=2)


def test_axes_are_attributes_unless_that_would_hide_a_method():
    def body(pgs):
        assert pgs.names() == sorted(
            ["world", "ring", "rank", "node", "cross_node", "domain", "cross_domain"]
        )
        assert not hasattr(pgs, "tp")
        with pytest.raises(rankmesh.ArgumentError, match="Megatron needs"):
            pgs.to_megatron()
        with pytest.raises(rankmesh.ArgumentError, match=r"within a node.*\([a-d]\)"):
            pgs.new_group("tp", pgs.ring.ranks(), within="node")
        assert pgs.new_group("tp", pgs.ring.ranks(), within="domain").ranks() == pgs.domain.ranks()
        return pgs.launcher_rank(), pgs["rank"].ranks(), pgs.coordinate("ring")

    spec = {"groups": {"ring": {"within": "domain"}}, "cluster": {"placement": "pack"}}
    results = rankmesh.testing.run_ranks(
        spec, body, axes={"ring": 2, "rank": 2}, hosts=list("abcd"), domains=list("XYYX")
    )
    assert results == [(0, [0, 2], 0), (3, [1, 3], 1), (1, [0, 2], 0), (2, [1, 3], 1)]
