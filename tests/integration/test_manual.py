"""The examples in the README and docs/ work as they stand there. manual.py gives the rules."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from manual import PAGES, ROOT, blocks, command_lines, elsewhere, example, module_of, unclaimed

import rankmesh as library

OUR_COMMAND = re.compile(r"(\./dev |torchrun .* )?rankmesh ")


def examples(language, pages=PAGES):
    return [(page, name) for page in pages for name in unclaimed(page) if name.startswith(language)]


def commands(page):
    lines = [
        line for _, name in examples("sh_", [page]) for line in command_lines(example(page, name))
    ]
    return [line for line in lines if not any(part in line for part in elsewhere(page))]


def is_run(page, name):
    language, _, number = name.rpartition("_")
    if language == "python":
        return hasattr(module_of(page), name)
    if language == "cpp":
        test = ROOT / f"tests/manual/{page}_test.cc"
        included = test.exists() and f"tests/manual/{page}_{number}.h" in test.read_text()
        quoted = (example(page, name) in t.read_text() for t in ROOT.glob("examples/*_test.cc"))
        return included or any(quoted)
    return language in ("yaml", "json", "sh")


@pytest.mark.parametrize("page", PAGES)
def test_something_runs_every_example(page):
    assert [name for name in unclaimed(page) if not is_run(page, name)] == []
    assert [line for line in commands(page) if not OUR_COMMAND.match(line)] == []
    assert not re.search(r"^[ >]+```", PAGES[page].read_text(), re.M), (
        "an indented block is not found"
    )

    scenes = {name for name in vars(module_of(page)) if re.fullmatch(r"python_\d+", name)}
    assert scenes <= unclaimed(page).keys(), "a scene has no example"
    for part, path in elsewhere(page).items():
        assert part in blocks(page) or any(part in text for text in blocks(page).values())
        assert (ROOT / path).exists()


@pytest.mark.parametrize(("page", "name"), examples("yaml_"))
def test_a_spec_has_a_plan(page, name, spec):
    text = example(page, name)
    world_size = None if "size:" in text.replace("_parallel_size:", "") else 1152
    assert "world" in library.plan(spec(text), world_size=world_size).group_names()


@pytest.mark.parametrize(("page", "name"), examples("json_"))
def test_a_report_is_json_of_the_present_version(page, name):
    assert json.loads(example(page, name))["version"] == 1


def test_the_python_scenes_pass(megatron_path, tmp_path):
    (tmp_path / "mesh.yaml").write_text(
        "{mesh: {tp: 2}, cluster: {ranks_per_node: 2}, runtime: {device: cpu, timeout: 60s}}"
    )
    pages = os.environ.get("MANUAL_PAGES", ",".join(PAGES))
    command = ["rankmesh", "run", "mesh.yaml", "--world-size", "4", "--simulate-nodes", "--"]
    result = subprocess.run(
        [*command, sys.executable, Path(__file__).with_name("manual_python.py")],
        cwd=tmp_path,
        env=os.environ | megatron_path | {"MANUAL_PAGES": pages},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.stdout.count("] done\n") == 4, result.stderr[-6000:]
    ran = set(re.findall(r"\] ran (\w+):(\w+)\n", result.stdout))
    assert ran == set(examples("python_", pages.split(",")))


@pytest.mark.parametrize(
    ("page", "command"),
    [(page, line) for page in PAGES for line in commands(page) if OUR_COMMAND.match(line)],
)
def test_a_command_succeeds(page, command, tmp_path):
    for folder in ("configs", "examples"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    files = {"mesh.yaml": "{world_size: 4, mesh: {tp: 2, pp: 2}}"}
    for file, text in (files | getattr(module_of(page), "FILES", {})).items():
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text(text)
    # What ./dev would start is on PATH, and nothing is to be submitted.
    command = command.replace("./dev ", "").removesuffix(" ...")
    command = re.sub(r"--with slurm( --dry-run)?", "--with slurm --dry-run", command)
    command = command.replace("torchrun ", "torchrun --standalone --local-addr 127.0.0.1 ")
    result = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, timeout=120)
    assert result.returncode == 0, result.stderr[-4000:]
