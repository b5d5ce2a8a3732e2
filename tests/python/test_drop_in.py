"""The three ways to switch a program to rankmesh. test_drop_in_groups.py tests its groups."""

import json
import os
import subprocess
import sys

import pytest

# It imports no torch, so a run takes no time.
DESCRIBES_ITSELF = """
import atexit, json, os, pickle, sys, threading, time
import helper

class Batch: ...

def save_late():
    while threading.main_thread().is_alive():
        time.sleep(0.01)
    print("saved", type(pickle.loads(pickle.dumps(Batch()))).__name__, helper.VALUE)

threading.Thread(target=save_late).start()
atexit.register(print, "at exit")
main = sys.modules["__main__"]
print(sys.argv, sys.path[0], __file__, __spec__ and __spec__.name, sorted(vars(main)))
print(sys.flags, sys.warnoptions, sys._xoptions, "torch" in sys.modules, sys.stdin.read())
sys.exit(3)
"""

# Each way to start a process must lead to our groups, with the spec that `install` was given.
STARTS_RANKS = """
import atexit, os, subprocess, sys, threading, torch, torch.distributed as dist

def add_up(last_words):
    dist.all_reduce(x := torch.ones(1))
    os.write(1, f"{last_words} {x.item()} {dist.group.WORLD.group_name}\\n".encode())

def work(rank, file):
    atexit.register(add_up, "exit")
    dist.init_process_group("gloo", f"file://{file}", rank=rank, world_size=2)
    timeout = dist.group.WORLD._get_backend(torch.device("cpu")).options._timeout
    late = lambda: (threading.main_thread().join(), add_up(f"late {timeout}"))
    threading.Thread(target=late).start()

if __name__ == "__main__" and len(sys.argv) == 3:
    work(1, sys.argv[1])
elif __name__ == "__main__":
    INSTALL
    other = subprocess.Popen([sys.executable, __file__, sys.argv[1], "other"])
    torch.multiprocessing.spawn(work, (sys.argv[1],), nprocs=1)
    sys.exit(other.wait())
"""
ALONE = "dist.init_process_group('gloo', store=dist.HashStore(), rank=0, world_size=1)"


def python(*arguments, variables=(), **options):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=200,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"} | dict(variables),
        **options,
    )


@pytest.mark.parametrize("as_module", [False, True])
@pytest.mark.parametrize(
    ("options", "switch"),
    [
        ([], ["-m", "rankmesh"]),
        (["-O", "-W", "error", "-X", "utf8"], ["-mrankmesh"]),
        (["-u"], ["-m", "rankmesh.megatron"]),
    ],
)
def test_a_script_runs_as_under_python_itself(tmp_path, as_module, options, switch):
    (script := tmp_path / "my train.py").write_text(DESCRIBES_ITSELF)
    (tmp_path / "helper.py").write_text("VALUE = 5")
    target, folder = (["-m", "my train"], tmp_path) if as_module else ([script], "/")
    command = [*target, "-h", "--", "two words", "-m", "rankmesh", ""]
    plain, ours = (
        python(*options, *each, *command, cwd=folder, input="typed", variables={"WORLD_SIZE": "1"})
        for each in ([], switch)
    )
    assert plain.stdout.endswith("False typed\nsaved Batch 5\nat exit\n"), plain.stderr
    assert (ours.returncode, ours.stdout, ours.stderr) == (3, plain.stdout, "")


@pytest.mark.parametrize("flag", ["--local_rank=1", "--local-rank=1"])
def test_a_launchers_flag_reaches_the_script(tmp_path, flag):
    (script := tmp_path / "train.py").write_text(
        "import sys; print(sys.argv[1:], sys.flags.bytes_warning)"
    )
    assert python("-bm", "rankmesh", flag, script, "own").stdout == f"['{flag}', 'own'] 1\n"


def test_megatrons_command_sets_the_variables_that_mpirun_does_not(tmp_path):
    (script := tmp_path / "train.py").write_text("import os; print(os.environ.get('RANK'))")
    variables = {"OMPI_COMM_WORLD_RANK": "2", "OMPI_COMM_WORLD_SIZE": "4"}
    assert python("-m", "rankmesh.megatron", script, variables=variables).stdout == "2\n"
    assert python("-m", "rankmesh", script, variables=variables).stdout == "None\n"


@pytest.mark.parametrize("way", ["command", "install"])
def test_the_switch_reaches_started_processes_and_lasts_until_they_end(tmp_path, spec, way):
    install = "import rankmesh; rankmesh.install({'runtime': {'timeout': '100s'}})"
    script = tmp_path / "starts.py"
    script.write_text(STARTS_RANKS.replace("INSTALL", install if way == "install" else "pass"))
    switch, variables = ["-m", "rankmesh"], {"RANKMESH_SPEC": spec("runtime: {timeout: 100s}")}
    if way == "install":
        switch, variables = [], {}
    result = python(*switch, script, tmp_path / "store", variables=variables)
    assert result.returncode == 0, result.stderr
    lines = ["exit 2.0 rankmesh:world", "late 0:01:40 2.0 rankmesh:world"]
    assert sorted(result.stdout.splitlines()) == sorted(2 * lines), result.stderr


@pytest.mark.parametrize("first", ["rankmesh", "torch.distributed.fsdp"])
def test_the_variable_works_whichever_is_imported_first(first):
    steps = (
        f"import {first}, torch.distributed as dist; {ALONE}; print(dist.group.WORLD.group_name)"
    )
    result = python("-c", steps, variables={"RANKMESH_ENABLE": "1"})
    assert result.stdout == "rankmesh:world\n", result.stderr


def test_without_the_variable_torch_loads_one_small_module_and_nothing_changes():
    steps = f"import sys, torch.distributed as dist; {ALONE}; print(dist.group.WORLD.group_name)"
    loaded = "print([name for name in sys.modules if 'rankmesh' in name])"
    result = python("-c", f"{steps}; {loaded}", variables={"RANKMESH_ENABLE": "0"})
    assert (result.stdout, result.stderr) == ("0\n['rankmesh_enable']\n", "")


def test_a_variable_that_is_neither_on_nor_off_is_an_error():
    steps = "import rankmesh_enable; rankmesh_enable.on_torch_import()"
    result = python("-c", steps, variables={"RANKMESH_ENABLE": "ture"})
    assert result.returncode == 1
    assert result.stderr == "rankmesh: RANKMESH_ENABLE is 'ture', but must be 1 or 0\n"


@pytest.mark.parametrize(
    ("arguments", "variables", "phrase"),
    [
        ([], {}, "name the script"),
        (["-m"], {}, "name the script"),
        (["absent.py"], {}, "there is no file 'absent.py'"),
        (["-u", __file__], {}, "Python's options go before"),
        ([__file__], {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}, "would run on stock torch"),
    ],
)
def test_a_wrong_command_is_one_message(arguments, variables, phrase):
    result = python("-m", "rankmesh", *arguments, variables=variables)
    assert result.returncode == 2
    assert phrase in result.stderr
    assert "Traceback" not in result.stderr


def test_the_command_does_not_leave_a_profiler_behind():
    result = python("-m", "cProfile", "-o", os.devnull, "-m", "rankmesh", __file__)
    assert "cannot run inside another program such as a profiler" in result.stderr


def test_a_wrong_spec_is_one_message(spec):
    variables = {"RANKMESH_SPEC": spec("mesh: {tpp: 2}")}
    result = python("-m", "rankmesh", "-m", "torch.utils.collect_env", variables=variables)
    assert result.returncode == 2
    assert "unknown key 'tpp'" in result.stderr
    assert "Traceback" not in result.stderr


def test_launchers_with_their_own_environment_get_the_variables_but_no_secret(tmp_path):
    (launcher := tmp_path / "deepspeed/launcher").mkdir(parents=True)
    (launcher / "runner.py").write_text("EXPORT_ENVS = ['NCCL']")
    (tmp_path / "ray.py").write_text("def init(*, runtime_env=None): return runtime_env")
    steps = """
import json, rankmesh
rankmesh.install({"runtime": {"timeout": "5s"}})
import ray, deepspeed.launcher.runner as runner
for_ray = ray.init(runtime_env={"pip": [], "env_vars": {"A": "b"}})
print(json.dumps([runner.EXPORT_ENVS, for_ray]))"""
    variables = {"RANKMESH_SECRET": "s" * 40, "RANKMESH_HOST": "a", "RANKMESH_TRACE_DIR": "$(id)"}
    result = python("-c", steps, cwd=tmp_path, variables=variables)
    exported, for_ray = json.loads(result.stdout)
    ours = ["RANKMESH_INSTALLED_SPEC", "RANKMESH_ENABLE"]
    assert exported == ["NCCL", *ours]
    assert "RANKMESH_TRACE_DIR holds a character that DeepSpeed cannot pass" in result.stderr
    assert (for_ray["pip"], list(for_ray["env_vars"])) == ([], [*ours, "RANKMESH_TRACE_DIR", "A"])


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


def test_a_traceback_names_its_rank():
    steps = f"import torch.distributed as dist; {ALONE}; raise KeyError('mine')"
    result = python("-c", steps, variables={"RANKMESH_ENABLE": "1"})
    assert "[rank0]: KeyError: 'mine'" in result.stderr.splitlines()


# As in Ray Train, an installed package starts the job on the main thread, and trains on another.
WORKER = f"""
import runpy, threading, torch.distributed as dist
{ALONE}
threading.Thread(target=threading.Event().wait, daemon=True).start()
threading.Thread(target=runpy.run_path, args=["train.py"]).start()
"""
ASKS_ABOUT_ITSELF = """import rankmesh
print(rankmesh.megatron.groups().status()["ranks"][0]["line"])"""


def test_a_ranks_line_is_on_the_thread_that_runs_the_programs_own_code(tmp_path):
    (packages := tmp_path / "packages").mkdir()
    (packages / "worker-1.dist-info").mkdir()
    (packages / "worker").mkdir()
    (packages / "worker/__main__.py").write_text(WORKER)
    (tmp_path / "train.py").write_text(ASKS_ABOUT_ITSELF)
    variables = {"PYTHONPATH": f"{os.environ['PYTHONPATH']}:{packages}"}
    result = python("-m", "rankmesh", "-m", "worker", cwd=tmp_path, variables=variables)
    assert result.stdout == "train.py:2 in <module>\n", result.stderr


def test_a_script_among_installed_packages_is_still_the_programs_own(tmp_path):
    (tmp_path / "other-1.dist-info").mkdir()
    steps = f"import torch.distributed as dist; {ALONE}; {ASKS_ABOUT_ITSELF}"
    (script := tmp_path / "train.py").write_text(steps)
    result = python("-m", "rankmesh", script)
    assert result.stdout == "train.py:2 in <module>\n", result.stderr
