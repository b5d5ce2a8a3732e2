"""Seeded faults in jobs that can recover. None may hang, lose a healthy rank or commit garbage.

A seed fixes the mesh, the transport, the victim, its fate and the moment, and how each rank makes
its calls and then blocks. RANKMESH_FAULTS is the number of seeds.
"""

import math
import os
import random
import signal
import time

import pytest
import torch
import torch.distributed as dist
from gpu_ranks import on_ranks
from support import full

import rankmesh

pytestmark = pytest.mark.simulated("needs a GPU for each rank")

STEPS = 5
MESHES = [
    {"tp": 2, "dp": 2},
    {"pp": 2, "dp": 2},
    {"tp": 2, "dp": 3},
    {"tp": 2, "pp": 2, "dp": 2},
    {"tp": 2, "cp": 2, "dp": 2},
]


class InjectedError(Exception):
    pass


def raise_injected():
    raise InjectedError


FATES = {
    "killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "raises": raise_injected,
    "CUDA error": lambda: full(0, 2)[torch.tensor([9], device="cuda")],
    "frozen": lambda: os.kill(os.getpid(), signal.SIGSTOP),
    "GPU stuck": lambda: torch.cuda._sleep(int(8e9)),
}
# Only a timeout ends these. For the others it is longer than the test may take.
SILENT = {"frozen", "GPU stuck"}

REDUCTIONS = [
    lambda group, x: group.all_reduce(x),
    lambda group, x: group.all_reduce_async(x).wait(),
    lambda group, x: dist.all_reduce(x, group=group.torch()),
    lambda group, x: dist.all_reduce(x, group=group.torch(), async_op=True).wait(),
]
BLOCKS = {
    "item": lambda pgs, x: x.item(),
    "synchronize": lambda pgs, x: torch.cuda.synchronize(),
    "another group's barrier": lambda pgs, x: pgs.ep.barrier(),
    "a wait for the GPU": lambda pgs, x: pgs.ep.all_reduce_async(x.clone()).synchronize(),
    "commit_step": lambda pgs, x: None,
}


class Case:
    def __init__(self, seed):
        self.seed = seed
        choose = random.Random(seed)
        self.mesh = MESHES[seed % len(MESHES)]
        self.ranks = math.prod(self.mesh.values())
        self.fate = list(FATES)[(seed + seed // len(MESHES)) % len(FATES)]
        self.over_sockets = choose.random() < 0.3
        self.victim = choose.randrange(self.ranks)
        self.moment = choose.randrange(STEPS - 2), choose.randrange(len(self.mesh) + 2)
        # In half the cases all block alike, so that no rank is in a call of ours.
        alike = choose.choice(list(BLOCKS)) if choose.random() < 0.5 else None
        self.blocks = [alike or choose.choice(list(BLOCKS)) for _ in range(self.ranks)]

    def spec(self):
        silent = self.fate in SILENT
        return {
            "world_size": self.ranks,
            "mesh": self.mesh,
            "groups": {axis: {"timeout": "2s" if silent else "10min"} for axis in self.mesh},
            "runtime": {"spares": 1, "timeout": "8s" if silent else "10min"},
        }

    def gradient(self, step):
        """The sum of (step + 1) * (rank + 1) over all ranks."""
        return (step + 1) * self.ranks * (self.ranks + 1) // 2


class Trainer:
    def __init__(self, case, pgs):
        self.case, self.pgs, self.step, self.weight = case, pgs, 0, 0
        self.choose = random.Random(f"{case.seed} {pgs.launcher_rank()}")
        self.lost, self.errors = [], []

    def run(self):
        while self.step < STEPS:
            try:
                everyones = self.pgs.world.cpu().all_gather_object((self.step, self.weight))
                self.step, self.weight = max(everyones)
                while self.step < STEPS:
                    self.train()
            except RuntimeError as error:
                if not self.pgs.has_failed():
                    raise
                self.errors.append(error)
                self.lost += self.pgs.regroup().lost

    def train(self):
        pgs = self.pgs
        x = full((self.step + 1) * (pgs.rank() + 1), 1)
        for point, axis in enumerate(self.case.mesh):
            self.maybe_fail(point)
            self.add_up(pgs[axis], x, by_transfers=axis == "pp")
        self.maybe_fail(len(self.case.mesh))
        BLOCKS[self.case.blocks[pgs.rank()]](pgs, x)
        self.maybe_fail(len(self.case.mesh) + 1)
        pgs.commit_step()
        assert x.item() == self.case.gradient(self.step), "a wrong value was committed"
        self.step, self.weight = self.step + 1, self.weight + x.item()

    def add_up(self, group, x, by_transfers):
        if not by_transfers:
            self.choose.choice(REDUCTIONS)(group, x)
        elif group.rank() == 0:
            group.send(x, 1)
            group.recv(x, 1)
        else:
            group.recv(arrived := full(0, 1), 0)
            group.send(x.add_(arrived), 0)

    def maybe_fail(self, point):
        time.sleep(self.choose.choice([0, 0, 0.002, 0.02]))
        case = self.case
        is_victim = self.pgs.launcher_rank() == case.victim and self.pgs.generation() == 0
        if is_victim and (self.step, point) == case.moment:
            FATES[case.fate]()


SEEDS = range(int(os.environ.get("RANKMESH_FAULTS", "5")))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("shares_gpus", [False, True], ids=["nccl", "ipc"])
def test_the_job_recovers(shares_gpus, seed, monkeypatch):
    monkeypatch.setenv("SIMGPU_SEED", str(seed))
    case = Case(seed)

    def body(process):
        if case.over_sockets:
            os.environ["NCCL_HOSTID"] = f"rank{process}"
        try:
            with rankmesh.init(case.spec()) as pgs:
                (trainer := Trainer(case, pgs)).run()
        except SystemExit:
            return None
        verdicts = [error.verdict for error in trainer.errors if hasattr(error, "verdict")]
        return trainer.weight, trainer.lost, [verdict.culprits for verdict in verdicts]

    gpus = (1, 1, 2, 3)[seed % 4] if shares_gpus else None
    is_lost = case.fate != "GPU stuck"
    results = on_ranks(case.ranks + 1, body, victims=[case.victim] * is_lost, gpus=gpus)
    finished = [result for result in results if result is not None]
    assert len(finished) == case.ranks
    for weight, lost, culprits in finished:
        assert weight == sum(map(case.gradient, range(STEPS)))
        assert set(lost) <= {case.victim}
        # With short timeouts, a rank that the machine has slowed down may be named too.
        assert case.fate in SILENT or all(named in ([], [case.victim]) for named in culprits)
