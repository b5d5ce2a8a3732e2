import json
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def rows(text):
    return {line.split()[0]: line.split()[1:] for line in text.splitlines() if line}


def test_json_has_the_form_of_the_recorded_tables(rankmesh, spec):
    record = json.loads((ROOT / "tests/data/megatron_groups.jsonl").read_text().splitlines()[-2])
    world = record["spec"]["world_size"]
    groups = {**record["groups"], "world": [list(range(world))]}
    path = spec(json.dumps(record["spec"]))
    whole = json.loads(rankmesh("plan", path, "--json").stdout)
    assert whole == {"world_size": world, "groups": groups}
    one = json.loads(rankmesh("plan", path, "--json", "--rank", "17").stdout)
    assert one["groups"] == {name: [g for g in lists if 17 in g] for name, lists in groups.items()}


def test_table_at_the_largest_world(rankmesh, spec):
    table = rows(rankmesh("plan", spec("mesh: {tp: 8}"), "--world-size", str(2**24)).stdout)
    assert table["tp"][:2] == ["8", str(2**21)]
    assert table["inter_dist_opt"][:4] == ["-", "0", "-", "unset:"]


def test_one_ranks_view(rankmesh):
    out = rankmesh("plan", ROOT / "configs/published/llama3_405b.yaml", "--rank", "010").stdout
    assert "rank 10: tp 2, cp 0, dp 0, pp 1" in out
    assert "node 1, local rank 2" in out
    assert "previous stage: rank 2; next stage: rank 18" in out
    assert rows(out)["pp"][:2] == ["16", "1"]


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/**/*.yaml")), ids=lambda p: p.stem)
def test_shipped_specs_are_valid(rankmesh, path):
    result = rankmesh("plan", path)
    assert (result.returncode, result.stderr) == (0, "")


def test_an_invalid_spec_exits_2_with_its_place(rankmesh, spec):
    path = spec("world_size: 8\nmesh:\n  tp: 3\n")
    result = rankmesh("plan", path, "--json")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith(f"{path}:3:7: ")


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["--rank", "4", "--json"], "rank 4 is out of range"),
        (["--rank", "-1"], "out of range"),
        (["--world-size", "8"], "the job has 8 ranks"),
        (["--world-size", "0"], "--world-size"),
        (["--jsno"], "--jsno"),
    ],
)
def test_bad_arguments_exit_2(rankmesh, spec, arguments, phrase):
    result = rankmesh("plan", spec("world_size: 4"), *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert phrase in result.stderr


def test_nodes_spanned_communicators_and_warnings(rankmesh, spec):
    path = spec("{world_size: 24, mesh: {tp: 2}, cluster: {ranks_per_node: 8}}")
    result = rankmesh("plan", path, "--set", "mesh.tp=3")
    table = rows(result.stdout)
    assert (table["tp"][:4], table["dp"][:3], table["pp"][:4]) == (
        ["3", "8", "1-2", "on"],
        ["8", "3", "3"],
        ["1", "24", "1", "-"],
    )
    held = sum(row[3] == "on" for row in table.values() if len(row) > 3)
    assert f"rank 0 would hold {held} " in result.stdout
    assert "warning" in result.stderr
    assert "[6, 7, 8]" in result.stderr


def test_several_meshes(rankmesh):
    path = ROOT / "examples/rollout.yaml"
    assert "rank 5 in rollout: tp 1" in rankmesh("plan", path, "--rank", "5").stdout
    groups = json.loads(rankmesh("plan", path, "--json").stdout)["groups"]
    assert (groups["trainer.tp"], groups["rollout.tp"]) == ([[0, 1], [2, 3]], [[4, 5, 6]])


def test_the_page_replaces_neither_the_spec_nor_exceeds_its_limit(rankmesh, spec, tmp_path):
    path = spec("mesh: {tp: 2}")
    assert "the spec itself" in rankmesh("plan", path, "--html", path).stderr
    assert Path(path).read_text() == "mesh: {tp: 2}"
    assert (
        "at most 131072"
        in rankmesh("plan", path, "--world-size", "262144", "--html", tmp_path / "x").stderr
    )


@pytest.mark.parametrize("text", ["", "# to do\n", "\ufeff\n"])
def test_an_empty_file_is_a_mesh_with_a_warning(rankmesh, spec, text):
    result = rankmesh("plan", spec(text), "--world-size", "4")
    assert result.returncode == 0
    assert "my mesh.yaml is empty, so every size is 1 but dp" in result.stderr
    assert rankmesh("plan", spec("mesh: {dp: 4}")).stderr == ""


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("mesh:\n\u00a0\u00a0tp: 2\n", ":2:1: there is a no-break space (U+00A0)"),
        ("mesh:\n  tp:\u00a02\n  pp: 2\n", ":2:6: there is a no-break space"),
        ("mesh:\n  tp: 2\u200b\n", ":2:8: there is a zero-width space"),
        ("```yaml\nmesh:\n  tp: 2\n```\n", ":1:1: this line is a Markdown code fence"),
        ("mesh:\n  tp: 2\n```\n", ":3:1: this line is a Markdown code fence"),
        ("mesh:\n  tq: 2  #\u00a0a comment\n", "did you mean 'tp'"),
    ],
)
def test_what_came_along_with_pasted_text_is_named(rankmesh, spec, text, phrase):
    result = rankmesh("plan", spec(text))
    assert result.returncode == 2
    assert phrase in result.stderr


def test_it_shows_which_groups_cross_which_boundary(rankmesh, spec):
    path = spec(
        "{mesh: {axes: {ulysses: 4, ring: 2, cfg: 2}},"
        " cluster: {ranks_per_node: 4, ranks_per_domain: 8}}"
    )
    rows = {
        row[0]: row[3:5]
        for row in map(str.split, rankmesh("plan", path).stdout.splitlines())
        if row
    }
    assert rows["group"] == ["nodes", "domains"]
    assert [rows[name] for name in ("ulysses", "ring", "cfg")] == [
        ["1", "1"],
        ["2", "1"],
        ["2", "2"],
    ]
    assert "rank 9: ulysses 1, ring 0, cfg 1\nnode 2, local rank 1\ndomain 1\n" in (
        rankmesh("plan", path, "--rank=9").stdout
    )
    assert "Megatron has no flags" in rankmesh("plan", path, "--megatron-args").stderr
    packed = ["--set=cluster.placement=pack", "--set=groups.cfg.within=node", "--json"]
    plan = json.loads(rankmesh("plan", path, *packed).stdout)
    assert plan["groups"]["node"][0] == [0, 1, 8, 9]
    assert [plan["launcher_ranks"][rank] for rank in (0, 1, 8, 9)] == [0, 1, 2, 3]
