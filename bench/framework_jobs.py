"""Starts the programs in frameworks/, each under its framework's own launcher."""

import contextlib
import dataclasses
import enum
import json
import os
import secrets
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch
import torchtitan_files
from measuring import HERE, own_network
from ports import reserved_port

ON_CPU = torch.version.cuda is None
PROGRAMS = HERE / "frameworks"
LIMIT_S = 600


class Switch(enum.Enum):
    """How a program is put on rankmesh."""

    OFF = enum.auto()
    VARIABLE = enum.auto()  # RANKMESH_ENABLE=1
    MODULE = enum.auto()  # python -m rankmesh SCRIPT
    INSTALL = enum.auto()  # a script that calls rankmesh.install(), and then runs the program


@dataclasses.dataclass(frozen=True)
class Framework:
    """In `launcher` and `flags`, {ranks} and {port} stand for the job's size and store."""

    addons: tuple[str, ...]  # in third_party/environments
    launcher: str
    script: str
    flags: str = ""
    ranks: int = 2


_TORCHRUN = "torchrun --nproc-per-node {ranks} --master-addr 127.0.0.1 --master-port {port}"
# On the CPU too, it is --multi_gpu that makes Accelerate start several processes without MPI.
_ACCELERATE = "accelerate launch --multi_gpu --num_processes {ranks} --main_process_port {port}"
_DEEPSPEED = "deepspeed --num_gpus {ranks} --master_port {port}"
_RAY = Framework(("ray", "ray_train"), "python", "ray_train.py", "--workers {ranks}")
FRAMEWORKS = {
    "Trainer": Framework(("transformers", "accelerate"), _TORCHRUN, "transformers_train.py"),
    "Accelerate": Framework(("accelerate",), _ACCELERATE, "accelerate_train.py"),
    "Lightning": Framework(("lightning",), "python", "lightning_train.py", "--devices {ranks}"),
    "ZeRO-2": Framework(("deepspeed",), _DEEPSPEED, "deepspeed_train.py", "--stage 2"),
    "ZeRO-3": Framework(("deepspeed",), _DEEPSPEED, "deepspeed_train.py", "--stage 3"),
    "DeepSpeed's pipeline": Framework(("deepspeed",), _DEEPSPEED, "deepspeed_pipeline.py", ranks=4),
    "torchtitan": Framework(
        ("torchtitan",), _TORCHRUN, "torchtitan_train.py", "--job.config_file job.toml", ranks=4
    ),
    "Ray Train": _RAY,
}


@dataclasses.dataclass
class Report:
    """What one rank has written after its last step."""

    losses: list[float]
    step_ends: list[float]  # in seconds since the launcher was started
    world: str  # the name of torch's default group
    groups: list[str]  # the names of all groups, except fake ones for a mesh's unused dimensions


@dataclasses.dataclass
class Job:
    process: "subprocess.Popen[bytes]"
    folder: Path
    ranks: int
    port: int  # of the store, except under Ray, which chooses its own
    start: float

    def output(self) -> str:
        return (self.folder / "output").read_text(errors="replace")

    def reports(self) -> list[Report]:
        """Waits for the job to succeed, and returns the reports in rank order."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(LIMIT_S)
        if self.process.returncode != 0:
            raise RuntimeError(f"the job has failed or hangs:\n{self.output()}")
        files = [self.folder / f"{rank}.json" for rank in range(self.ranks)]
        reports = [Report(**json.loads(file.read_text())) for file in files]
        for report in reports:
            report.step_ends = [end - self.start for end in report.step_ends]
        return reports


def obstacle(name: str) -> str | None:
    """Says why this framework cannot run here, if it cannot."""
    if not ON_CPU and torch.cuda.device_count() < FRAMEWORKS[name].ranks:
        return f"it needs {FRAMEWORKS[name].ranks} GPUs"
    if FRAMEWORKS[name] is _RAY and not own_network():
        return "Ray listens on every interface, so it needs iproute2 and a network namespace"
    return None


@contextlib.contextmanager
def started(
    name: str,
    switch: Switch,
    *flags: object,
    steps: int = 6,
    variables: Mapping[str, str] = {},
    on_running_cluster: bool = False,
    first_lines: str = "",
) -> Iterator[Job]:
    """Starts a job in a temporary folder, and ends all of its processes afterwards.

    With `on_running_cluster`, a Ray cluster that knows nothing of the switch is started first.
    With `Switch.INSTALL`, the script runs `first_lines` before it imports rankmesh.
    """
    framework = FRAMEWORKS[name]
    # The paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(prefix="") as temporary, reserved_port() as port:
        folder = Path(temporary)
        environment = _environment(framework, folder, port) | dict(variables)
        sizes = {"ranks": framework.ranks, "port": port}
        command = [
            *(["env", "RANKMESH_ENABLE=1"] if switch is Switch.VARIABLE else []),
            *framework.launcher.format(**sizes).split(),
            *_script(framework, switch, folder, first_lines),
            *framework.flags.format(**sizes).split(),
            *map(str, ["--steps", steps, "--reports", folder, *flags]),
        ]
        if name == "torchtitan":
            torchtitan_files.write(folder, "tensor_parallel_degree = 2")
        if framework is _RAY:
            command = _confine_ray(command, folder, on_running_cluster)
        with (folder / "output").open("w") as output:
            start = time.monotonic()
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            yield Job(process, folder, framework.ranks, port, start)
        finally:
            _end(process)


def _script(framework: Framework, switch: Switch, folder: Path, first_lines: str) -> list[str]:
    script = str(PROGRAMS / framework.script)
    if switch is Switch.MODULE:
        return ["--module" if framework.launcher == _DEEPSPEED else "-m", "rankmesh", script]
    if switch is Switch.INSTALL:
        text = f"{first_lines}\nimport rankmesh\nrankmesh.install()\n{Path(script).read_text()}"
        (folder / framework.script).write_text(text)
        return [framework.script]
    return [script]


def _environment(framework: Framework, folder: Path, port: int) -> dict[str, str]:
    ensure = HERE.parent / "third_party/environments/ensure"
    addons = [
        subprocess.check_output([ensure, addon, sys.executable], text=True).strip()
        for addon in framework.addons
    ]
    inherited = {key: value for key, value in os.environ.items() if key != "RANKMESH_ENABLE"}
    return inherited | {
        "PATH": ":".join([os.environ["PATH"], *(f"{addon}/bin" for addon in addons)]),
        "PYTHONPATH": ":".join([os.environ["PYTHONPATH"], *addons, str(PROGRAMS)]),
        "HOME": str(folder),
        "TORCH_EXTENSIONS_DIR": f"{addons[0]}/extensions",  # DeepSpeed compiles one on the CPU.
        "OMP_NUM_THREADS": "1",
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        # On Linux too, this makes Ray use loopback, and not look for its route to a public address.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_TMPDIR": str(folder),
    }


def _confine_ray(command: list[str], folder: Path, start_cluster: bool) -> list[str]:
    """Gives Ray a network of its own, and a process table whose daemons end with `command`."""
    # Without this file in $HOME, Ray asks the clouds' metadata servers where it is.
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    script = shlex.join(command)
    if start_cluster:
        head = f"--num-cpus {_RAY.ranks} --num-gpus {0 if ON_CPU else _RAY.ranks}"
        head += f" --include-dashboard false --object-store-memory {100 << 20}"
        script = f"ray start --head {head} && RAY_ADDRESS=127.0.0.1:6379 {script}"
    own_processes = ["unshare", "--pid", "--kill-child", "--mount-proc"]
    return [*own_network(), *own_processes, "sh", "-c", f"{script}; exit $?"]


def _end(launcher: "subprocess.Popen[bytes]") -> None:
    """Ends the launcher and all of its descendants, whichever sessions they have started."""
    doomed = [launcher.pid] if launcher.poll() is None else []
    for parent in doomed:
        for children in Path(f"/proc/{parent}/task").glob("*/children"):
            with contextlib.suppress(OSError):
                doomed += map(int, children.read_text().split())
    # The group has the ranks that have outlived their launcher.
    for process in [*doomed, -launcher.pid]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process, signal.SIGKILL)
    launcher.wait()
