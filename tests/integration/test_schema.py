"""The published JSON Schema, as a real validator takes it, beside the reader."""

import importlib
import json
import re
import sys
from pathlib import Path

import pytest

import rankmesh as package

ROOT = Path(__file__).parents[2]
PUBLISHED = ROOT / "docs/spec.schema.json"
VALUES = [None, -1, 0, 1, 2, 1.5, 1 << 25, True, "2", "auto", "two words", "", "90s", "1h30m"]
VALUES += ["node", "pack", "cpu", "mpi", "eager", "zero", [1], [0.5], ["nan"], [[0]], {"a": 2}]
# What only arithmetic, or the words in a text that spells a list, can refuse.
NOT_THE_SCHEMAS = re.compile(
    r"\.\d+ (must|cannot) be|list of lists|not a multiple of|`axes` is empty|from 1ms to"
)


@pytest.fixture(scope="module")
def libraries(environment):
    sys.path.insert(0, str(environment("jsonschema")))
    yield importlib.import_module("jsonschema"), importlib.import_module("yaml")
    sys.path.pop(0)


@pytest.fixture(scope="module")
def validator(libraries):
    schema = json.loads(PUBLISHED.read_text())
    libraries[0].Draft7Validator.check_schema(schema)
    return libraries[0].Draft7Validator(schema)


def refusal(spec):
    try:
        package._spec.read_spec(spec, {})
    except package.SpecError as error:
        return str(error)
    return None


def specs_with_a_key(schema):
    """For each key of each section, a function that makes a spec in which it has some value."""
    for choice in schema.get("anyOf", []):
        yield from specs_with_a_key(choice)
    chosen = {key: schema["properties"][key] for key in schema.get("required", [])}
    base = {key: form.get("enum", [{"x": 1}])[0] for key, form in chosen.items()}
    entries = schema.get("additionalProperties")
    keys = {"name": entries} if entries else dict(schema.get("properties", {}))
    if entries is False:
        keys["no_such_key"] = {}
    for key, inner in keys.items():
        if key not in base:
            yield lambda value, key=key: base | {key: value}
        for make in specs_with_a_key(inner):
            yield lambda value, key=key, make=make: base | {key: make(value)}


def test_the_file_is_what_the_readers_tables_give(rankmesh):
    assert PUBLISHED.read_text() == rankmesh("schema").stdout, "write `rankmesh schema` into it"


@pytest.mark.lengthy
def test_it_agrees_with_the_reader_on_every_key_with_many_values(validator):
    verdicts = {True: 0, False: 0}
    for make in specs_with_a_key(validator.schema):
        for value in VALUES:
            spec = make(value)
            why = refusal(spec)
            valid = validator.is_valid(spec)
            verdicts[valid] += 1
            if why is None or not valid:
                assert valid == (why is None), (spec, why)
            else:
                assert NOT_THE_SCHEMAS.search(why), (spec, why)
    assert min(verdicts.values()) > 1000


def test_the_projects_own_specs_are_valid(validator, libraries):
    files = [*ROOT.glob("configs/**/*.yaml"), *ROOT.glob("examples/*.yaml")]
    assert len(files) > 10
    for file in files:
        validator.validate(libraries[1].safe_load(file.read_text()))
    for line in (ROOT / "tests/data/framework_groups.jsonl").read_text().splitlines():
        record = json.loads(line)
        validator.validate({"mesh": {"preset": record["framework"], **record["sizes"]}})
