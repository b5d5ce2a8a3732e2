"""One of two jobs that were launched apart. usage: joins.py ADDRESS trainer|server

The trainer is on stock torch, and the server has no default group. The one named by $LEAVES goes
first, and the other goes on.
"""

import os
import sys
import threading

import pytest
import torch
import torch.distributed as dist

import rankmesh

address, job = sys.argv[1:]
if job == "trainer":
    dist.init_process_group("gloo")
    total = dist.all_reduce
else:
    total = rankmesh.init().world.all_reduce
default = dist.group.WORLD

with rankmesh.join_jobs(address, ["trainer", "server"], job, device="cpu", secret="s") as both:
    own = both.mesh(job).world
    weights = torch.zeros(6, 4).chunk(own.size(), dim := int(job == "server"))[own.rank()]
    offset = [own.rank() * size * (i == dim) for i, size in enumerate(weights.shape)]
    shards = {"w": rankmesh.Shard(weights, (6, 4), offset)}
    move = both.world.plan_reshard(*((shards, {}) if job == "trainer" else ({}, shards)))
    if job == "server":
        finished = threading.Event()
        both.world.serve("update", lambda: move.run() or weights.sum().item(), ordered=True)
        both.world.serve("finish", finished.set)
        assert finished.wait(60)
    else:
        servers = both.plan().groups("server.world")[0]
        for step in (1, 2):
            weights.fill_(step)
            calls = [both.world.call_async(to, "update") for to in servers if own.rank() == 0]
            move.run()
            assert all(call.wait() == 12 * step for call in calls)
        for to in servers if own.rank() == 0 else []:
            both.world.call(to, "finish")

    dist.all_reduce(ones := torch.ones(1), group=both.world.torch())
    assert (ones.item(), dist.group.WORLD) == (5, default)
    if job != os.environ["LEAVES"]:
        with pytest.raises(rankmesh.PeerError):
            move.run()

total(ones := torch.ones(1))
assert (ones.item(), dist.group.WORLD) == (own.size(), default)
if job == "trainer":
    # On older Pythons, stock Gloo aborts the process if its thread drops a tensor during exit.
    del default
    dist.destroy_process_group()
print("done")
