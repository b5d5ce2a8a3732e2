"""On 2 ranks: torch's Work and Future, and the threads behind them."""

import copy
import os
import signal
import subprocess
import time

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook

import rankmesh


def start(group, tensor):
    return dist.all_reduce(tensor, group=group, async_op=True)


def blocking(group, tensor):
    dist.all_reduce(tensor, group=group)
    return tensor


def check_waiting_in_callbacks(group):
    for again in [
        lambda done: start(group, done.value()[0]).get_future().wait()[0],
        lambda done: blocking(group, done.value()[0]),
    ] * 10:
        assert start(group, torch.ones(1 << 18)).get_future().then(again).wait()[0] == 4
    first, later = (start(group, torch.ones(1 << 22)).get_future() for _ in range(2))
    assert first.then(lambda _: later.wait()[0]).wait()[0] == 2


def check_ddps_hooks(group):
    def gradients(group, hook):
        torch.manual_seed(0)
        ddp = torch.nn.parallel.DistributedDataParallel(
            torch.nn.Linear(32, 32), process_group=group
        )
        state = group
        if hook.__module__ == powerSGD_hook.__name__:
            state = powerSGD_hook.PowerSGDState(group, start_powerSGD_iter=2)
        ddp.register_comm_hook(state, hook)
        torch.manual_seed(dist.get_rank())
        for _ in range(4):
            ddp(torch.randn(3, 32)).square().sum().backward()
        return copy.deepcopy(ddp.module.weight.grad)

    stock = dist.new_group()
    for hook in [
        default_hooks.allreduce_hook,
        default_hooks.fp16_compress_hook,
        powerSGD_hook.powerSGD_hook,
    ]:
        torch.testing.assert_close(gradients(group, hook), gradients(stock, hook))


def check_tags_hold_no_threads(group):
    before, peer = len(os.listdir("/proc/self/task")), 1 - group.rank()
    for tag in range(300):
        message = torch.tensor([tag if peer else -1])
        (dist.isend if peer else dist.irecv)(message, peer, group=group, tag=tag).wait()
        assert message == tag
    assert len(os.listdir("/proc/self/task")) < before + 24


def a_child_ends_on_sigterm(*_):
    with subprocess.Popen(["sleep", "20"]) as child:
        child.terminate()
    return child.returncode == -signal.SIGTERM


def check_a_timeout_is_no_success(pgs):
    finished = start(pgs.tp.torch(), torch.ones(1))
    finished.wait()
    assert finished.is_success()
    if pgs.rank() == 0:
        pgs.tp.set_timeout(0.2)
        work = start(pgs.tp.torch(), torch.ones(1))
        while not work.is_completed():
            time.sleep(0.01)
        assert not work.is_success()
    pgs.world.barrier()


# PowerSGD cannot take CPU tensors where it sees a GPU.
os.environ["CUDA_VISIBLE_DEVICES"] = ""
with rankmesh.init(tp=2, device="cpu") as pgs:
    world = pgs.world.torch()
    check_waiting_in_callbacks(world)
    check_ddps_hooks(world)
    check_tags_hold_no_threads(world)
    assert pgs.world.remote(a_child_ends_on_sigterm)()
    assert start(world, torch.ones(1 << 22)).get_future().then(a_child_ends_on_sigterm).wait()
    check_a_timeout_is_no_success(pgs)
print("done")
