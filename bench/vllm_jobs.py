"""Starts the real vLLM on the CPU, for tests/vllm_plugin and for the suite `vllm`."""

import contextlib
import dataclasses
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from framework_jobs import LIMIT_S, end_with_descendants
from measuring import HERE
from ports import reserved_port

ENGINE = ("--weight-transfer-config", '{"backend": "rankmesh"}')


@functools.cache
def packages() -> list[str]:
    """Returns the folders of transformers and vLLM, which are installed if need be."""
    ensure = HERE.parent / "third_party/environments/ensure"
    return [
        subprocess.check_output([ensure, addon, sys.executable], text=True).strip()
        for addon in ("transformers", "vllm")
    ]


def environment() -> dict[str, str]:
    """Returns the variables under which vLLM runs on the CPU, and talks only over loopback."""
    folders = [os.environ["PYTHONPATH"], *packages(), HERE / "vllm_on_cpu", HERE]
    return os.environ | {
        "PATH": f"{os.environ['PATH']}:{packages()[-1]}/bin",
        "PYTHONPATH": ":".join(map(str, folders)),
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "HF_HUB_OFFLINE": "1",
        "VLLM_CACHE_ROOT": f"{os.environ['RANKMESH_CACHE']}/vllm",
        "VLLM_CONFIG_ROOT": f"{os.environ['RANKMESH_CACHE']}/vllm",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "VLLM_CPU_SIM_MULTI_NUMA": "0",  # If it is set at all, dp ranks may share a NUMA node.
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_NO_USAGE_STATS": "1",
    }


def ask(url: str, body: object = None) -> Any:
    """Posts `body` as JSON, or makes a GET request without one, and returns the answer."""
    return json.loads(_fetch(url, None if body is None else json.dumps(body).encode()) or "null")


def _fetch(url: str, data: bytes | None) -> str:
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(request, timeout=LIMIT_S) as response:
        return str(response.read().decode())


@dataclasses.dataclass
class Program:
    process: "subprocess.Popen[bytes]"
    log: Path

    def output(self) -> str:
        return self.log.read_text(errors="replace")


@dataclasses.dataclass
class Server(Program):
    url: str

    def text(self, path: str) -> str:
        return _fetch(self.url + path, None)

    def ask(self, path: str, body: object = None) -> Any:
        return ask(self.url + path, body)

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + LIMIT_S
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                self.ask("/health")
                return
            time.sleep(0.2)
        raise RuntimeError(f"vLLM did not start:\n{self.output()}")


@contextlib.contextmanager
def running(
    command: list[str], variables: Mapping[str, str] = {}, folder: Path | None = None
) -> Iterator[Program]:
    """Runs a command that may use vLLM, and ends all of its processes afterwards."""
    with tempfile.TemporaryDirectory(prefix="") as own:  # The paths of sockets must be short.
        sockets = {"VLLM_WORKER_MULTIPROC_METHOD": "fork", "VLLM_RPC_BASE_PATH": own}
        log = Path(own, "output")
        with log.open("w") as output:
            process = subprocess.Popen(
                command,
                cwd=folder or own,
                env=environment() | sockets | dict(variables),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            yield Program(process, log)
        finally:
            end_with_descendants(process)


@contextlib.contextmanager
def started(command: list[str], port: int, variables: Mapping[str, str] = {}) -> Iterator[Server]:
    """Runs a command that serves at `port`, and waits until it does."""
    with running(command, variables) as program:
        server = Server(program.process, program.log, f"http://127.0.0.1:{port}")
        server.wait_until_ready()
        yield server


@contextlib.contextmanager
def serving(
    model: Path, *flags: object, port: int | None = None, variables: Mapping[str, str] = {}
) -> Iterator[Server]:
    """Runs `vllm serve` with its routes for weight updates. Prompts must be lists of tokens."""
    with contextlib.nullcontext(port) if port else reserved_port() as chosen:
        command = ["vllm", "serve", model, "--host", "127.0.0.1", "--port", chosen, *flags]
        command += ["--skip-tokenizer-init", "--max-model-len", 128, "--block-size", 32]
        variables = {"VLLM_SERVER_DEV_MODE": "1", **variables}
        with started(list(map(str, command)), chosen, variables) as server:
            yield server
