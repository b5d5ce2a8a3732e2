"""rankmesh.megatron as a command, and its refusals. tests/drop_in has those with Megatron."""

import json
import os
import subprocess
import sys

import pytest

REPORT = """
import json, sys
from torch.distributed import init_process_group, group
import helper

if __name__ == "__main__":
    init_process_group("gloo")
    print(json.dumps([sys.argv, helper.VALUE, group.WORLD.group_name]))
    sys.exit(3)
"""

SPAWNS = """
import sys, torch, torch.distributed as dist, rankmesh

def work(rank, file):
    rankmesh.megatron.install()
    dist.init_process_group("gloo", f"file://{file}", rank=rank, world_size=2)
    dist.all_reduce(x := torch.ones(1), group=(pair := dist.new_group([0, 1])))
    assert x.item() == 2 and pair.group_name.startswith("rankmesh:")

if __name__ == "__main__":
    torch.multiprocessing.spawn(work, (sys.argv[1],), nprocs=2)
"""


def python(*arguments, **options):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=120,
        **options,
    )


@pytest.mark.parametrize("as_module", [False, True])
def test_a_script_runs_as_under_python_itself(tmp_path, as_module):
    script = tmp_path / "train.py"
    script.write_text(REPORT)
    (tmp_path / "helper.py").write_text("VALUE = 5")
    arguments = ["-h", "--", "two words", "-m", ""]
    target, folder = (["-m", "train"], tmp_path) if as_module else ([script], "/")
    result = python("-m", "rankmesh.megatron", *target, *arguments, cwd=folder)
    assert result.returncode == 3, result.stderr
    assert json.loads(result.stdout) == [[str(script), *arguments], 5, "rankmesh:world"]


def test_ranks_that_a_program_spawns_meet_by_its_init_method(tmp_path):
    (script := tmp_path / "spawns.py").write_text(SPAWNS)
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    result = python("-m", "rankmesh.megatron", script, tmp_path / "store", env=variables)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("text", "arguments", "phrase"),
    [
        ("", [], "name the script"),
        ("", ["absent.py"], "there is no file 'absent.py'"),
        ("mesh: {tpp: 2}", [__file__], "unknown key 'tpp'"),
        ("meshes: {a: {size: 2}}", [__file__], "lays out one mesh"),
    ],
)
def test_a_wrong_command_or_spec_is_one_message(spec, text, arguments, phrase):
    variables = os.environ | {"RANKMESH_SPEC": spec(text)}
    result = python("-m", "rankmesh.megatron", *arguments, env=variables)
    assert result.returncode == 2
    assert phrase in result.stderr
    assert "Traceback" not in result.stderr


IMPORT, INSTALL = "import megatron.core.parallel_state", "rankmesh.megatron.install()"


@pytest.mark.parametrize("steps", [f"{IMPORT}; {INSTALL}", f"{INSTALL}; {IMPORT}"])
def test_a_release_that_lacks_what_we_hook_is_told_the_supported_ones(tmp_path, steps):
    (core := tmp_path / "megatron/core").mkdir(parents=True)
    (core / "parallel_state.py").write_text(
        "def initialize_model_parallel(): ...\ndef destroy_model_parallel(): ..."
    )
    result = python("-c", f"import rankmesh; {steps}", cwd=tmp_path)
    assert "SetupError: rankmesh.megatron supports Megatron-Core 0." in result.stderr
    assert "has no megatron.core.parallel_state.create_group" in result.stderr


def test_it_is_too_late_once_torch_is_initialised():
    start = "dist.init_process_group('gloo', store=dist.HashStore(), rank=0, world_size=1)"
    result = python("-c", f"import rankmesh, torch.distributed as dist; {start}; {INSTALL}")
    assert "before init_process_group" in result.stderr


def test_what_stays_torchs_is_said_and_a_traceback_names_its_rank():
    steps = f"""
import rankmesh, torch.distributed as dist, torch.testing._internal.distributed.fake_pg
{INSTALL}
dist.init_process_group("gloo")
assert not dist.new_group(backend="fake").group_name.startswith("rankmesh")
raise KeyError("mine")"""
    lines = python("-c", steps).stderr.splitlines()
    warning = "rankmesh: warning: fake groups are left to torch, so a hang in one gets no verdict"
    assert warning in lines
    assert "[rank0]: KeyError: 'mine'" in lines
