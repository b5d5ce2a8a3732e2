"""One rank of a DDP job that loses rank 5 once, and recovers by rankmesh, torchrun or torchft.

usage: recovering_rank.py CONTENDER FOLDER

The ranks append to FOLDER/log the time of the kill, and the time at which each of them finished the
interrupted step.
"""

import os
import signal
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import parameters_to_vector, vector_to_parameters

VICTIM, FATAL_STEP = 5, 4
FOLDER = Path(sys.argv[2])


def note(event: str) -> None:
    with (FOLDER / "log").open("a") as log:
        log.write(f"{event} {time.monotonic()}\n")


class Replica:
    def __init__(self) -> None:
        torch.manual_seed(0)
        self.model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(4)))
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01, momentum=0.9)
        self.step = 0

    def state(self) -> list[Any]:
        return [self.step, self.model.state_dict(), self.optimizer.state_dict()]

    def load(self, state: list[Any]) -> None:
        self.step = state[0]
        self.model.load_state_dict(state[1])
        self.optimizer.load_state_dict(state[2])

    def backward(self, model: torch.nn.Module, rank: int) -> None:
        loss = model(torch.randn(16, 256)).square().mean()
        if (rank, self.step) == (VICTIM, FATAL_STEP) and not (FOLDER / "log").exists():
            note("killed")
            os.kill(os.getpid(), signal.SIGKILL)
        loss.backward()

    def train(self, group: Any, after_step: Callable[[], None] = lambda: None) -> None:
        model = DistributedDataParallel(self.model, process_group=group)
        while self.step <= FATAL_STEP:
            self.optimizer.zero_grad()
            self.backward(model, group.rank())
            self.optimizer.step()
            self.step += 1
            after_step()
        note("resumed")
        dist.barrier(group)


def with_rankmesh(replica: Replica) -> None:
    import rankmesh

    with rankmesh.init() as pgs:
        while True:
            try:
                if pgs.generation() > 0:
                    steps = pgs.dp.all_gather_object(replica.step)
                    state = pgs.dp.broadcast_object(replica.state(), steps.index(max(steps)))
                    (replica := Replica()).load(state)
                replica.train(pgs.dp.torch())
                return
            except RuntimeError:
                if not pgs.has_failed():
                    raise
            pgs.regroup()


def with_torchrun(replica: Replica) -> None:
    """Saves a checkpoint after every step, so that the restart loses no finished work."""

    def save() -> None:
        if dist.get_rank() == 0 and replica.step <= FATAL_STEP:
            torch.save(replica.state(), FOLDER / "unfinished")
            (FOLDER / "unfinished").rename(checkpoint)
        if replica.step <= FATAL_STEP:
            dist.barrier()

    if (checkpoint := FOLDER / "checkpoint").exists():
        replica.load(torch.load(checkpoint))
    # torchrun's store still holds the addresses from before the restart, so use a new prefix.
    store, rank, size = next(dist.rendezvous("env://"))
    fresh = dist.PrefixStore(os.environ["TORCHELASTIC_RESTART_COUNT"], store)
    dist.init_process_group("gloo", store=fresh, rank=rank, world_size=size)
    replica.train(dist.group.WORLD, save)
    dist.destroy_process_group()


def with_torchft(replica: Replica) -> None:
    """Makes each rank a replica group of its own. The survivors go on without the dead rank."""
    import torchft

    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    manager = torchft.Manager(
        torchft.ProcessGroupGloo(timeout=timedelta(seconds=5)),
        replica.load,
        replica.state,
        min_replica_size=size - 1,
        rank=0,
        world_size=1,
        store_addr="127.0.0.1",
        store_port=store.port,
        replica_id=f"replica{rank}",
        hostname="127.0.0.1",
        init_sync=False,
    )
    weights = list(replica.model.parameters())
    optimizer = torchft.Optimizer(manager, replica.optimizer)
    while replica.step <= FATAL_STEP:
        optimizer.zero_grad()
        replica.backward(replica.model, rank)
        # torchft's DDP wrapper fails an assertion when a rank dies, so we reduce one flat bucket.
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        manager.allreduce(bucket := parameters_to_vector(gradients)).wait()
        vector_to_parameters(bucket, gradients)
        optimizer.step()
        replica.step = manager.current_step()
    note("resumed")
    time.sleep(2)  # Exiting now would take CPU time from the ranks that are still in the step.
    os._exit(0)


CONTENDERS = {"rankmesh": with_rankmesh, "torchrun": with_torchrun, "torchft": with_torchft}

if __name__ == "__main__":
    CONTENDERS[sys.argv[1]](Replica())
