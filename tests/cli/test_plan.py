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
    assert table["inter_dist_opt"][:3] == ["-", "0", "unset:"]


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
