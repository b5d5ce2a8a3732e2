"""The launcher has dealt the ranks to hosts in turn, and the hosts to racks."""

import os
import sys

import pytest
import torch
import torch.distributed as dist
from torch.distributed.tensor import Shard, distribute_tensor

import rankmesh

launched = int(os.environ["RANK"])
host, rack = f"host{launched % 4}", f"rack{launched % 2}"
os.environ |= {"RANKMESH_HOST": host, "RANKMESH_DOMAIN": rack}
SPEC = {
    "mesh": {"axes": {"b": 2, "a": 2, "c": 2}},
    "groups": {"c": {"within": "node"}, "b": {"within": "domain"}},
    "runtime": {"device": "cpu", "timeout": "60s"},
}
PACKED = SPEC | {"cluster": {"placement": "pack", "ranks_per_node": 2}}

with pytest.raises(rankmesh.SpecError, match=r"b must stay within a domain.*\(host\d\) in domain"):
    rankmesh.init(SPEC)
with pytest.raises(rankmesh.SetupError, match=r"`pack` finds no placement.*\(host0\) has 2 ranks"):
    rankmesh.init(
        {**SPEC, "cluster": {"placement": "pack"}, "groups": {"world": {"within": "node"}}}
    )

with rankmesh.init(PACKED) as pgs:
    assert pgs.launcher_rank() == launched
    assert pgs.world.all_gather_object(launched) == [0, 2, 1, 3, 4, 6, 5, 7]
    assert pgs.c.all_gather_object(host) == [host] * 2
    assert pgs.b.all_gather_object(rack) == [rack] * 2
    assert pgs.domain.all_gather_object(rack) == [rack] * 4
    assert pgs.world.all_gather_object(int(pgs.rank())) == list(range(8))
    assert pgs.c.remote(lambda: int(pgs.rank()), name="rank")() == pgs.rank() ^ 4

    mine = torch.tensor([float(pgs.rank())])
    assert rankmesh.Hierarchy([pgs.domain, pgs.cross_domain]).all_gather(mine).tolist() == [
        *range(8)
    ]
    mesh = pgs.device_mesh("c", "a")
    assert (dist.get_rank(), mesh.get_local_rank("c")) == (pgs.rank(), pgs.coordinates().c)
    whole = torch.arange(16.0).view(4, 4)
    assert distribute_tensor(whole, mesh, [Shard(0), Shard(1)]).full_tensor().equal(whole)
    if pgs.rank() == 1:
        assert pgs.status()["ranks"][1]["host"] == host
    pgs.world.barrier()

dist.init_process_group("gloo")
with rankmesh.init(PACKED) as pgs, pytest.raises(rankmesh.SetupError, match="init_process_group"):
    pgs.a.torch()
dist.destroy_process_group()
sys.stdout.write("done\n")
