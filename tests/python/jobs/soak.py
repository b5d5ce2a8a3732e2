"""On 3 ranks: a seeded mix of whatever could leak. Threads, descriptors and memory must stay flat.

Its argument is how many operations each rank is to make.
"""

import ctypes
import gc
import os
import random
import subprocess
import sys
import time

import pytest
import torch
import torch.distributed as dist

import rankmesh


class MallocInfo(ctypes.Structure):
    _fields_ = [("counters", ctypes.c_size_t * 10)]

    @classmethod
    def bytes_in_use(cls):
        """Unlike the resident size, it leaves out what glibc keeps of freed memory."""
        read = ctypes.CDLL(None).mallinfo2
        read.restype = cls
        counters = read().counters
        return counters[4] + counters[7]  # mapped, and in the arenas


def collective(pgs, number):
    pending = pgs.dp.all_gather_async(torch.tensor([number]))
    assert pending.wait().tolist() == [number] * 3


def message_with_a_new_tag(pgs, number):
    group, arrived = pgs.dp.torch(), torch.tensor([-1])
    sending = dist.isend(torch.tensor([number]), pgs.dp.next(), group, tag=number)
    source = pgs.dp.prev() if number % 8 else None
    assert dist.recv(arrived, source, group, tag=number) == pgs.dp.prev()
    sending.wait()
    assert arrived == number


def wait_in_a_callback(pgs, _number):
    def start(tensor):
        return dist.all_reduce(tensor, group=pgs.dp.torch(), async_op=True).get_future()

    assert start(torch.ones(1)).then(lambda done: start(done.value()[0]).wait()[0]).wait() == 9


def remote_call(pgs, number):
    assert pgs.dp.call(pgs.dp.next(), "work", torch.full((9000,), number))[0] == number


def first_error_of_all(pgs, _number):
    with pytest.raises(rankmesh.RemoteError):
        pgs.dp.call_all_checked("work", None)


def call_that_times_out(pgs, _number):
    with pytest.raises(rankmesh.TimeoutError):
        pgs.dp.call(pgs.dp.next(), "sleep", torch.ones(1 << 20), timeout=0.005)


def brief_group(pgs, number):
    group = pgs.new_group(f"brief{number if number % 2 else ''}", [2, 0, 1])
    dist.all_reduce(count := torch.ones(1), group=group.torch())
    assert group.cpu().ring_shift(count) == 3
    group.close() if number % 3 else dist.destroy_process_group(group.torch())


def child_of_a_served_function(pgs, _number):
    assert pgs.dp.call(pgs.dp.next(), "child") == 0


def another_collection(_pgs, _number):
    with rankmesh.init() as other:
        dist.barrier(other.dp.torch())


WEIGHTS = {
    collective: 400,
    message_with_a_new_tag: 200,
    wait_in_a_callback: 100,
    remote_call: 200,
    first_error_of_all: 70,
    call_that_times_out: 10,
    brief_group: 17,
    child_of_a_served_function: 2,
    another_collection: 1,
}


def held_at_rest(pgs):
    pgs.world.barrier()
    time.sleep(3)  # Idle threads stay for two seconds.
    gc.collect()
    threads, descriptors = (len(os.listdir(f"/proc/self/{kind}")) for kind in ("task", "fd"))
    pgs.world.barrier()
    return threads, descriptors, round(MallocInfo.bytes_in_use() / 1e6, 1)


def mix(pgs, numbers):
    draw = random.Random(numbers[0])
    for number in numbers:
        draw.choices(list(WEIGHTS), WEIGHTS.values())[0](pgs, number)


operations = int(sys.argv[1])
with rankmesh.init() as pgs:
    pgs.dp.serve("work", lambda tensor: tensor + 0)
    pgs.dp.serve("sleep", lambda _tensor: time.sleep(0.2))
    pgs.dp.serve("child", lambda: subprocess.call(["true"]))
    for operation in WEIGHTS:
        operation(pgs, 0)
    mix(pgs, range(operations // 4))
    before = held_at_rest(pgs)
    mix(pgs, range(operations // 4, operations))
    after = held_at_rest(pgs)
    print(f"threads, descriptors and heap MB: {before} after a quarter, and {after} at the end")
    assert after[:2] == before[:2]
    # Each tag that has been used keeps a count at both ends, and each closed group its name.
    assert after[2] < before[2] + 2 + operations * 50 / 1e6
print("done")
