"""Trains with DDP, loses a rank, and ends with the weights that it would have had anyway.

usage: rankmesh run recover.yaml -- python recover.py [RANK STEP]

Rank RANK kills itself in the middle of step STEP. A spare takes its place, and copies the model and
the optimizer from another replica. The digest of the final weights is the same with or without the
failure.
"""

import hashlib
import os
import signal
import sys
from typing import Any

import torch
from torch.nn import Linear, Sequential, Tanh
from torch.nn.parallel import DistributedDataParallel

import rankmesh

STEPS = 12
FAILURE = tuple(map(int, sys.argv[1:]))


class Replica:
    def __init__(self, device: torch.device) -> None:
        torch.manual_seed(0)
        self.model = Sequential(Linear(32, 64), Tanh(), Linear(64, 1)).to(device)
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=0.01, foreach=False)
        self.step = 0

    def state(self) -> list[Any]:
        return [self.step, self.model.state_dict(), self.optimizer.state_dict()]


def restored(own: Replica, dp: rankmesh.Group) -> Replica:
    """Copies the replica with the most steps, since a failed step may have finished on some."""
    steps = dp.all_gather_object(own.step)
    fresh = Replica(dp.device())
    fresh.step, weights, moments = dp.broadcast_object(own.state(), steps.index(max(steps)))
    fresh.model.load_state_dict(weights)
    fresh.optimizer.load_state_dict(moments)
    return fresh


def train(replica: Replica, pgs: rankmesh.ProcessGroupCollection) -> None:
    # Without find_unused_parameters, DDP rearranges its buckets after its first step. A new wrapper
    # would then add the gradients in a different order from the one that it replaces.
    model = DistributedDataParallel(
        replica.model, process_group=pgs.dp.torch(), find_unused_parameters=True
    )
    while replica.step < STEPS:
        data = torch.Generator().manual_seed(replica.step * pgs.world_size() + pgs.rank())
        batch = torch.randn(16, 32, generator=data).to(pgs.device())
        loss = (model(batch) - batch.sum(1, keepdim=True)).square().mean()
        if (pgs.rank(), replica.step) == FAILURE and pgs.generation() == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        replica.optimizer.zero_grad()
        loss.backward()
        # On a GPU, the gradients are garbage if any rank's kernel was aborted. Then this raises.
        pgs.commit_step()
        replica.optimizer.step()
        replica.step += 1


# This comes before init, so that a spare has done torch's slow imports by the time it is needed.
replica = Replica(torch.device("cpu"))
with rankmesh.init() as pgs:
    while True:
        try:
            replica = restored(replica, pgs.dp)
            train(replica, pgs)
            break
        except RuntimeError:  # Autograd turns rankmesh's errors into plain RuntimeErrors.
            if not pgs.has_failed():
                raise
        change = pgs.regroup()
        print(f"ranks {change.lost} were replaced at step {replica.step}")

    weights = [weight.tolist() for weight in replica.model.parameters()]
    print(f"digest {hashlib.sha256(repr(weights).encode()).hexdigest()[:16]}")
