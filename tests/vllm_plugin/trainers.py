"""A trainer of several processes, whose ranks a test commands one step at a time."""

import contextlib
import importlib
import multiprocessing
import os
import pickle
import signal
import sys
from pathlib import Path
from unittest import mock

import tiny_models
import torch
import torch.distributed as dist
import vllm_jobs
from asking_vllm import wait_for
from framework_jobs import LIMIT_S
from ports import reserved_port
from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import rankmesh
import rankmesh.vllm

# Ranks are forked from a process that has done the imports, and so start at once.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload([__name__, "transformers.models.llama.modeling_llama"])


class Rank:
    """One rank's state. A command is one of its methods, or any function that takes it first."""

    def __init__(self, kind, tp, address):
        self.kind, self.address, self.sender = kind, address, None
        self.model = tiny_models.build(kind, 0)
        shape = (dist.get_world_size() // tp, tp)
        mesh = dist.init_device_mesh("cpu", shape, mesh_dim_names=("dp", "tp"))
        layers = next(x for x in self.model.modules() if isinstance(x, torch.nn.ModuleList))
        for layer in layers if tp > 1 else ():
            styles = {"gate_proj": ColwiseParallel(), "up_proj": ColwiseParallel()}
            parallelize_module(layer.mlp, mesh["tp"], styles | {"down_proj": RowwiseParallel()})
        for module in [*layers, self.model]:
            fully_shard(module, mesh=mesh["dp"])

    def load(self, seed):
        """Takes the weights of that seed. The forward pass leaves FSDP2 with a gathered copy."""
        self.model.reshard()
        weights = tiny_models.build(self.kind, seed).state_dict()
        set_model_state_dict(self.model, weights, options=StateDictOptions(full_state_dict=True))
        with torch.no_grad():
            self.model(torch.tensor([[1, 2]]))

    def connect(self, servers, changes=None, **options):
        """`changes` maps a name to the tensor to send under it, or to None to leave it out."""
        if self.sender is not None:
            self.close()
        self.change(changes)
        weights = self.model if changes is None else self._changed_weights
        options = {"address": self.address, "timeout": LIMIT_S / 2} | options
        self.sender = rankmesh.vllm.WeightSender(weights, servers, **options)

    def change(self, changes):
        self._changes = changes

    def _changed_weights(self):
        changed = self.model.state_dict() | self._changes
        return {name: value for name, value in changed.items() if value is not None}

    def send(self, seed=None, **options):
        """Returns the names of the tensors that went whole."""
        if seed is not None:
            self.load(seed)
        self.sender.send(**options)
        return self.sender.whole_tensors

    def close(self):
        self.sender.close()

    def send_and_signal(self, seed, number, process=None):
        """Signals `process`, or itself, once the workers wait for the weights."""
        run = rankmesh.ReshardPlan.run

        def signal_and_run(plan):
            with contextlib.suppress(ProcessLookupError):  # Another rank was quicker.
                os.kill(process or os.getpid(), number)
            run(plan)

        with mock.patch.object(rankmesh.ReshardPlan, "run", signal_and_run):
            self.send(seed)


def import_vllm(_rank):
    """A command. Until then a rank cannot import vLLM, which shows that a trainer needs none."""
    os.environ.update(vllm_jobs.environment())
    sys.path += os.environ["PYTHONPATH"].split(":")
    importlib.import_module("vllm")


def _obey(pipe, rank, size, file, *arguments):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", store=dist.FileStore(file, size), rank=rank, world_size=size)
    state = Rank(*arguments)
    while True:
        command, arguments, options = pickle.loads(pipe.recv_bytes())
        try:
            outcome = command(state, *arguments, **options)
        except Exception as error:
            outcome = error
        pipe.send_bytes(pickle.dumps(outcome))


class Trainer:
    def __init__(self, processes, pipes, address):
        self.processes, self._pipes, self.address = processes, pipes, address

    def start(self, command, *arguments, **options):
        for pipe in self._pipes:
            pipe.send_bytes(pickle.dumps((command, arguments, options)))

    def outcomes(self):
        """Waits for the command, and returns each rank's result or error."""
        assert all(pipe.poll(LIMIT_S) for pipe in self._pipes), "a trainer rank hangs"
        return [pickle.loads(pipe.recv_bytes()) for pipe in self._pipes]

    def run(self, command, *arguments, **options):
        """Returns the first rank's result. If that is an error, all ranks must have the same."""
        self.start(command, *arguments, **options)
        first, *others = self.outcomes()
        if any(isinstance(each, Exception) for each in [first, *others]):
            assert all((type(each), str(each)) == (type(first), str(first)) for each in others), [
                first,
                *others,
            ]
            raise first
        return first

    def wait_until_stopped(self):
        """Waits until every rank has died or is frozen."""

        def runs(process):
            with contextlib.suppress(OSError):
                return "State:\tT" not in Path(f"/proc/{process.pid}/status").read_text()
            return False

        wait_for(lambda: not any(map(runs, self.processes)))

    def kill(self):
        for process in self.processes:
            if process.is_alive():
                os.kill(process.pid, signal.SIGKILL)
            process.join()


@contextlib.contextmanager
def started(folder, kind="llama", ranks=2, tp=1, address=None):
    """Starts a trainer under FSDP2, on top of tensor parallelism if `tp` is above 1."""
    with reserved_port() as port:
        address = address or f"127.0.0.1:{port}"
        pipes = [_processes.Pipe() for _ in range(ranks)]
        shared = (ranks, f"{folder}/store-{port}", kind, tp, address)
        processes = [
            _processes.Process(target=_obey, args=(theirs, rank, *shared))
            for rank, (_, theirs) in enumerate(pipes)
        ]
        trainer = Trainer(processes, [ours for ours, _ in pipes], address)
        try:
            for process, (_, theirs) in zip(processes, pipes, strict=True):
                process.start()
                theirs.close()
            yield trainer
        finally:
            trainer.kill()
