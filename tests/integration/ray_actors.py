"""Trainers and servers as Ray actors, as verl and SkyRL have them, on a local Ray."""

import os
import sys

import pytest
import ray
import torch
import torch.distributed as dist

import rankmesh

SHAPE = (7, 6)


class Worker:
    def __init__(self, rank, size):
        self.rank, self.size, self.both = rank, size, None

    def join(self):
        if self.both is not None:
            self.both.close()
        self.both = rankmesh.join_jobs(
            "127.0.0.1:29600", ["trainer", "server"], self.job, rank=self.rank, size=self.size
        )
        self.move = self.both.world.plan_reshard(*self.sources_and_targets())


@ray.remote(num_cpus=0)
class Trainer(Worker):
    job = "trainer"

    def start(self):
        from torch.distributed.tensor import Shard, distribute_tensor

        os.environ |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
        dist.init_process_group("gloo", rank=self.rank, world_size=self.size)
        mesh = dist.init_device_mesh("cpu", (self.size,))
        self.weight = distribute_tensor(torch.arange(42.0).view(SHAPE), mesh, [Shard(0)])

    def sources_and_targets(self):
        return {"w": self.weight}, {}

    def step(self):
        self.weight.add_(1)
        self.move.run()
        return self.weight.full_tensor()


# Its methods run on an event loop, off the main thread, as an inference server's do.
@ray.remote(num_cpus=0)
class Server(Worker):
    job = "server"

    def sources_and_targets(self):
        self.weight = torch.zeros(SHAPE[0], width := SHAPE[1] // self.size)
        return {}, {"w": rankmesh.Shard(self.weight, SHAPE, (0, self.rank * width))}

    async def step(self):
        self.move.run()
        assert not dist.is_initialized()
        return self.weight


ray.init(
    "local",
    num_cpus=1,
    include_dashboard=False,
    object_store_memory=100 << 20,
    _node_ip_address="127.0.0.1",
    _temp_dir=sys.argv[1],
)
trainers = [Trainer.remote(rank, 2) for rank in range(2)]
ray.get([trainer.start.remote() for trainer in trainers])
for size in (3, 2):
    servers = [Server.remote(rank, size) for rank in range(size)]
    ray.get([actor.join.remote() for actor in trainers + servers])
    for _ in range(2):
        whole, _, *parts = ray.get([actor.step.remote() for actor in trainers + servers])
        assert torch.equal(torch.cat(parts, 1), whole)
    for server in servers:
        ray.kill(server)
    for step in [trainer.step.remote() for trainer in trainers]:
        with pytest.raises(rankmesh.PeerError, match="server"):
            ray.get(step)
ray.shutdown()
print("done")
