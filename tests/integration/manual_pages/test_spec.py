"""The examples of docs/spec.md."""

import pytest
from manual import example, runs

import rankmesh
from rankmesh.testing import run_ranks


def test_the_first_spec_has_the_groups_that_it_defines(spec):
    plan = rankmesh.plan(spec(example("spec", "yaml_1")))
    assert plan.group_of("prefetch", 0) == list(range(0, 16, 2))
    assert plan.group_of("hsdp.0", 0) == [0, 2, 4, 6]
    assert plan.group_of("hsdp.1", 0) == [0, 8]
    assert plan.groups("ends") == [[31, 0]]


def test_a_split_has_the_levels_in_the_table():
    plan = rankmesh.plan({"world_size": 8, "groups": {"x": {"split": "world", "sizes": [4, 2]}}})
    assert plan.groups("x.0") == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert plan.groups("x.1") == [[0, 4], [1, 5], [2, 6], [3, 7]]


@runs("python_1")
def test_each_rank_takes_the_role_of_its_mesh(spec):
    def body(pgs):
        roles = []
        names = {
            "pgs": pgs,
            "train": lambda own: roles.append(("train", own.tp.size())),
            "generate": lambda own: roles.append(("generate", own.tp.size())),
        }
        exec(example("spec", "python_1"), names)
        return roles

    roles = run_ranks(spec(example("spec", "yaml_2")), body)
    assert roles == [[("train", 2)]] * 8 + [[("generate", 4)]] * 8


@runs("python_2")
def test_a_plan_answers_for_one_rank(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mesh.yaml").write_text("mesh: {tp: 2, pp: 2}")
    exec(example("spec", "python_2"), names := {"rankmesh": rankmesh})
    assert names["members"] == list(range(1, 512, 2))
    assert (names["stage"], names["other"], names["following"]) == (0, 1 + 512, 37 + 512)


def test_an_error_shows_the_arithmetic_and_the_nearest_sizes():
    with pytest.raises(rankmesh.SpecError, match=r"(?s)= 2048.*`etp: 1`.*\{ep: 32\}"):
        rankmesh.plan(world_size=1024, tp=2, ep=64, pp=16)
