"""Implements `python -m rankmesh SCRIPT ARG...` and `python -m rankmesh.megatron SCRIPT ARG...`.

The command sets RANKMESH_ENABLE, and replaces its process with `python SCRIPT ARG...`. So Python
itself runs the script, and nothing about its `__main__` or its exit can differ. The package imports
this module before torch, which saves importing torch twice.
"""

import os
import re
import sys
from importlib import metadata
from typing import NoReturn

import rankmesh_enable

_USAGE = """\
usage: python -m {0} SCRIPT [ARG...]
       python -m {0} -m MODULE [ARG...]

Runs a torch.distributed program, unchanged, on rankmesh's groups."""


def run_if_command() -> None:
    """Runs the script now if Python is importing the package in order to run one of the commands.

    Megatron's command goes on to its `__main__` if it has to supply torchrun's variables.
    """
    if sys.argv[:1] == ["-m"]:  # It stays so until Python has found the module to run.
        module = _split_command_line()[1]
        if module == "rankmesh" or (module == "rankmesh.megatron" and "WORLD_SIZE" in os.environ):
            run(module)


def run(command: str) -> NoReturn:
    """Replaces the process with the script, or exits with 2 if that is not possible."""
    options, module, arguments = _split_command_line()
    if module != command:
        _refuse(
            f"`-m {command}` starts a new Python, so it cannot run inside another program such as "
            f"a profiler; leave it out, and set {rankmesh_enable.VARIABLE}=1 instead"
        )
    # DeepSpeed and torch.distributed.launch put this flag before all of the user's arguments.
    has_rank = arguments and re.fullmatch(r"--local[-_]rank=\d+", arguments[0])
    rank_flag = [arguments.pop(0)] if has_rank else []
    if arguments[:1] in (["-h"], ["--help"]):
        print(_USAGE.format(command))
        sys.exit(0)
    length = 2 if arguments[:1] == ["-m"] else 1
    if len(arguments) < length:
        _refuse(f"name the script to run\n{_USAGE.format(command)}")
    if length == 1 and arguments[0].startswith("-"):
        _refuse(f"{arguments[0]!r} is not a script; Python's options go before `-m {command}`")
    if length == 1 and not os.path.exists(arguments[0]):
        _refuse(f"there is no file {arguments[0]!r}")
    if why_not := why_torch_cannot_load_us():
        _refuse(f"the script would run on stock torch, because {why_not}")
    os.environ[rankmesh_enable.VARIABLE] = "1"
    script, rest = arguments[:length], arguments[length:]
    os.execv(sys.executable, [sys.executable, *options, *script, *rank_flag, *rest])


def why_torch_cannot_load_us() -> str | None:
    """Returns the reason why a new process would ignore RANKMESH_ENABLE, if there is one."""
    if os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD", "1") != "1":
        return (
            "TORCH_DEVICE_BACKEND_AUTOLOAD keeps torch from loading rankmesh; unset that variable, "
            "or call rankmesh.install() in each rank's process"
        )
    if not any(metadata.distributions(name="rankmesh")):
        return "rankmesh's .dist-info folder is not on Python's path; install rankmesh with pip"
    return None


def _split_command_line() -> tuple[list[str], str, list[str]]:
    """Returns Python's own options, the module that `-m` names, and that module's arguments."""
    count = len(sys.orig_argv) - (len(sys.argv) - 1)
    before, arguments = sys.orig_argv[1:count], sys.orig_argv[count:]
    # `-m NAME` can also be written `-mNAME`, and can follow other letters, as in `-um NAME`.
    for words in (2, 1):
        found = re.fullmatch(r"-([a-zA-Z]*?)m ?([\w.]+)", " ".join(before[-words:]))
        if found and not any(re.fullmatch("-[a-zA-Z]*[mc]", each) for each in before[:-words]):
            letters = [f"-{found[1]}"] if found[1] else []
            return before[:-words] + letters, found[2], arguments
    return [], "", arguments


def _refuse(message: str) -> NoReturn:
    print(f"rankmesh: {message}", file=sys.stderr)
    sys.exit(2)
