"""Any valid JSON loads, and no error quotes much of its input."""

import json

import pytest

LONG = "x" * 50_000


@pytest.mark.parametrize(
    "entry",
    [
        r'"x-a": "run \ud83d\ude80"',
        r'"x-a": ["\udc80", "\ud83d", "\\ud83d", "\ud83d\ud83d\ude80"]',
        '"x-a": "\x7f \x85 \u2028 \\u0000 \\/"',
        f'"x-{"k" * 2000}": 1',
        '"x-a"\n\t:\n\t[1E+2, -0, 123456789012345678901234567890]',
        '"x-a": {"<<": 1, "": 2, "a\u00a0b": "--tensor-parallel-size 2"}',
        r'"x-a": [1e999, NaN, "\ud83d\ude80"]',
    ],
    ids=["pair", "lone halves", "controls", "long key", "white space", "odd keys", "no doubles"],
)
def test_any_valid_json_loads(rankmesh, tmp_path, entry):
    (file := tmp_path / "config").write_text(f'{{{entry}, "mesh": {{"tp": 2}}}}')
    json.loads(file.read_text())
    assert json.loads(rankmesh("plan", file, "--json").stdout)["groups"]["tp"] == [[0, 1]]
    file.write_text(f'\ufeff{{{entry}, "tensor_model_parallel_size": 2}}')
    assert "tp: 2" in rankmesh("import", file).stdout


def test_an_error_in_json_has_its_place_and_its_decoded_text(rankmesh, spec):
    text = '{"x-a": [1, [2], {}],\n "mesh": {"tp": 2,  "pp": "\\ud83d\\ude80"}}'
    error = rankmesh("plan", spec(text)).stderr
    assert "'\U0001f680'" in rankmesh("plan", spec(text + " # no longer JSON")).stderr
    assert ":2:27: mesh.pp must be a whole number, not '\U0001f680'" in error


@pytest.mark.parametrize(
    ("command", "name", "text"),
    [
        *(
            ("plan", "spec.yaml", text)
            for text in [
                "? @\n: 1",
                "a: *@",
                "%YAML @\n---",
                "mesh: {tp: @}",
                "mesh: {preset: @}",
                "mesh: {order: @}",
                '{"mesh": {"axes": {"@": 2}}}',
                '{"mesh": {"axes": {"@": "a"}}}',
                '{"meshes": {"@": {"size": 1}}}',
                '{"meshes": {"@": {"size": 0}}}',
                '{"groups": {"@": {"axes": ["tp"]}}}',
                '{"groups": {"@": {"timeout": "1s"}}}',
                '{"groups": {"tp.@": {"timeout": "1s"}}}',
                '{"groups": {"@.0": {"axes": ["tp"]}}}',
                "groups: {a: {axes: [@]}}",
                "groups: {a: {split: @, sizes: [1]}}",
                "groups: {a: {union: [@]}}",
                "{meshes: {m: {size: 1}}, groups: {a: {pair: [m, @]}}}",
                "mesh: {cp: 2, hcp: [" + "1, " * 20_000 + "]}",
                "groups: {a: {split: dp, sizes: [" + "2, " * 20_000 + "]}}",
                "groups: {a: {axes: [" + "tp, " * 20_000 + "]}}",
                "groups: {a: {ranks: [[" + "0, " * 20_000 + "]]}}",
                "mesh: {pp: 2, embedding_stages: [" + "0, " * 20_000 + "]}",
                "mesh: {tp: 2, order: " + "tp-" * 20_000 + "dp}",
            ]
        ),
        ("import", "a.yaml", "defaults: @.yaml"),
        ("import", "a.yaml", "defaults: [@]"),
        ("import", "a.yaml", "tensor_model_parallel_size: @"),
        ("import", "a.yaml", "tensor_model_parallel_size: ${" + "X" * 2000 + "}"),
        ("import", "a.yaml", "".join(f"m{i}: {{tp_size: 2}}\n" for i in range(5000))),
        ("import", "a.yaml", "".join(f"m{i}_tp_size: 2\n" for i in range(5000))),
        ("import", "a.toml", "a = @"),
        ("import", "a.toml", f"{LONG[:30_000]} = 1\n" * 2),
        ("trace", "a.json", '"@'),
        ("trace", "a.json", "1" * 50_000),
        ("trace", "a.json", '{"version": "@"}'),
        ("trace", "a.json", '{"version": 1, "entries": [{"rank": "@"}]}'),
    ],
    ids=lambda value: value[:24],
)
def test_an_error_quotes_little_of_a_file(rankmesh, tmp_path, command, name, text):
    (tmp_path / name).write_text(text.replace("@", LONG))
    result = rankmesh(command, name, cwd=tmp_path)
    assert result.returncode == 2
    assert len(result.stderr) < 1500


@pytest.mark.parametrize(
    "words",
    [
        "plan @",
        "plan /dev/null --set @",
        "plan /dev/null --set groups.@.timeout=1s",
        "import @",
        "import -- --@-parallel-size 2 --tensor-model-parallel-size 2",
        "import -- --config @.yaml",
        "import --model @ -- --tensor-model-parallel-size 2",
        "trace @",
    ],
)
def test_an_error_quotes_little_of_a_flag(rankmesh, words):
    result = rankmesh(*words.replace("@", LONG).split())
    assert result.returncode == 2
    assert len(result.stderr) < 1500
