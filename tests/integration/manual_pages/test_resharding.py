"""The examples of docs/resharding.md."""

import contextlib
import functools
import threading
import types
from unittest import mock

import pytest
import torch
from manual import RANK
from ports import reserved_port

import rankmesh

ELSEWHERE = {"weight_sync.py": "tests/integration/test_reshard.py"}


def python_1(run):
    with rankmesh.init() as pgs:
        model = torch.nn.Linear(2, 2, bias=False).requires_grad_(False)
        model.weight.fill_(7 if RANK < 2 else 0)
        run(pgs=pgs, model=model, is_trainer=RANK < 2, steps=range(2))
    assert model.weight.unique().item() == 7


def python_2(run):
    names = run(fused=torch.zeros(4, 3), ffn=4, hidden=3, tp_rank=1)
    assert [shard.offset for shard in names["targets"].values()] == [(2, 0)] * 2


def python_3(run):
    with rankmesh.init() as pgs:
        torch.manual_seed(0)
        model = torch.nn.Linear(2, 2).requires_grad_(False)
        run(pgs=pgs, model=model)
        model.bias += RANK == 3
        with pytest.raises(rankmesh.MismatchError, match=r'"bias" along dp and tp: .* rank 3'):
            run(pgs=pgs, model=model)


@functools.cache
def joint_address():
    """Every rank calls it. Rank 0 keeps the port reserved, for as long as the cache holds it."""
    reservation = contextlib.ExitStack()
    port = reservation.enter_context(reserved_port()) if RANK == 0 else None
    with rankmesh.init() as pgs:
        return f"127.0.0.1:{pgs.world.broadcast_object(port, 0)}", reservation


def as_one_of_two_jobs():
    """Stands for `rankmesh` where ranks 0 and 1 are the trainer, and 2 and 3 the server."""
    address, _ = joint_address()

    def join_jobs(_, jobs, job):
        return rankmesh.join_jobs(
            address, jobs, job, rank=RANK % 2, size=2, device="cpu", timeout=60
        )

    return types.SimpleNamespace(join_jobs=join_jobs)


def zero_model():
    model = torch.nn.Linear(2, 2, bias=False).requires_grad_(False)
    model.weight.zero_()
    return model


def python_4(run):
    """The trainer. The server's ranks go straight on to the next scene."""
    library = as_one_of_two_jobs()
    if RANK < 2:
        run(rankmesh=library, model=zero_model(), steps=3, train_step=lambda m: m.weight.add_(1))


def python_5(run):
    """The server, which must be updated once for each of the trainer's steps."""
    if RANK < 2:
        return
    model, received, move = zero_model(), [], rankmesh.ReshardPlan.run

    def move_and_record(plan):
        move(plan)
        received.append(model.weight.unique().item())

    with mock.patch.object(rankmesh.ReshardPlan, "run", move_and_record):
        run(rankmesh=as_one_of_two_jobs(), model=model, threading=threading)
    assert received == [1, 2, 3]
