"""On 2 ranks: ends with work in flight, a handler that still runs, and a forked child."""

import contextlib
import os
import sys
import time

import torch
import torch.distributed as dist

import rankmesh


def spin():
    while True:
        time.sleep(0.001)


pgs = rankmesh.init()
pgs.dp.serve("spin", spin)
with contextlib.suppress(rankmesh.TimeoutError):
    pgs.dp.call(pgs.dp.next(), "spin", timeout=0.5)
if os.fork() == 0:
    sys.exit()
assert os.wait()[1] == 0
dist.all_reduce(torch.ones(1), group=pgs.dp.torch())
pgs.dp.all_reduce_async(torch.ones(1_000_000))
print("done")
