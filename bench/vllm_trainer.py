"""Times updates of a running `vllm serve` from an FSDP2 trainer, by rankmesh and by gathering.

usage: vllm_trainer.py MODEL_FOLDER URL DTYPE
"""

import json
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
import torch.distributed as dist
import vllm_gathering
from ports import reserved_port
from torch.distributed.fsdp import fully_shard
from transformers import AutoConfig, AutoModelForCausalLM
from vllm_jobs import ask

from rankmesh.vllm import WeightSender

TURNS = 5


class Gatherer:
    """The trainer's half of vllm_gathering.py. One request to the server covers all tensors."""

    def __init__(self, model: Any, url: str, port: int) -> None:
        self._model, self._url, self._pool = model, url, ThreadPoolExecutor()
        self._workers = None
        if dist.get_rank() == 0:
            shapes = {name: list(weight.shape) for name, weight in model.named_parameters()}
            joined = self._call_workers("join_trainer", port, shapes)
            size = 1 + ask(f"{url}/get_world_size")["world_size"]
            self._workers = vllm_gathering.connect(port, 0, size)
            joined.result()

    @torch.no_grad()
    def send(self) -> None:
        if self._workers is not None:
            ask(f"{self._url}/pause?mode=wait", {})
            loaded = self._call_workers("load_from_trainer")
        for weight in self._model.parameters():
            whole = weight.to(vllm_gathering.DTYPE).full_tensor()
            if self._workers is not None:
                self._workers.broadcast(whole, 0).wait()
        if self._workers is not None:
            loaded.result()
            ask(f"{self._url}/resume", {})

    def _call_workers(self, method: str, *arguments: object) -> Any:
        request = {"method": method, "args": arguments}
        return self._pool.submit(ask, f"{self._url}/collective_rpc", request)


def seconds_of(work: Callable[[], None]) -> float:
    dist.barrier()
    start = time.perf_counter()
    work()
    dist.barrier()
    return time.perf_counter() - start


def race(url: str, contenders: dict[str, Callable[[], None]]) -> dict[str, list[float]]:
    """First checks that both turn a model of zeros into the same other model."""
    samples: dict[str, list[float]] = {}
    checksums = []
    for name, work in contenders.items():
        if dist.get_rank() == 0:
            ask(f"{url}/weight_checker", {"action": "reset"})
            checksums.append(ask(f"{url}/weight_checker", {"action": "checksum"}))
        samples[f"{name}/first"] = [seconds_of(work)]
        if dist.get_rank() == 0:
            checksums.append(ask(f"{url}/weight_checker", {"action": "checksum"}))
    if checksums and not checksums[0] != checksums[1] == checksums[3]:
        sys.exit("the two gave different weights, or none")
    order = list(contenders.items())
    for _ in range(TURNS):
        for name, work in order:
            samples.setdefault(name, []).append(seconds_of(work))
        order.reverse()
    return samples


def main(folder: str, url: str, dtype: str) -> None:
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder), dtype=dtype)
    for module in [*model.model.layers, model]:
        fully_shard(module)
    with reserved_port() as ours, reserved_port() as theirs:
        address = [f"127.0.0.1:{ours}"]
        dist.broadcast_object_list(address, 0)
        with WeightSender(model, url, address=address[0]) as sender:
            gatherer = Gatherer(model, url, theirs)
            samples = race(url, {"rankmesh": sender.send, "gather": gatherer.send})
    if dist.get_rank() == 0:
        print("SAMPLES", json.dumps(samples))
    dist.destroy_process_group()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*sys.argv[1:])
