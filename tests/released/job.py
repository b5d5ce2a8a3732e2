"""Every rank of job.yaml runs this."""

import json
from datetime import timedelta

import torch
from torch.nn.parallel import DistributedDataParallel

import rankmesh


class Model:
    def __init__(self, pgs):
        self.pgs = pgs

    @rankmesh.remote(lambda self: self.pgs.tp)
    def step(self, x):
        return x + self.pgs.tp.rank()


with rankmesh.init() as pgs:
    tp = pgs.tp
    x = torch.full((2, 3), float(tp.rank()))
    tp.all_reduce(x, op="max")
    # Version 1 of the trace dump, which may gain fields.
    dump = json.loads(tp.dump_trace())
    tensors = [{"dtype": "float32", "shape": [2, 3]}]
    entry = {
        "id": 1,
        "rank": pgs.rank(),
        "group": "tp",
        "operation": "all_reduce",
        "sequence": 1,
        "signature": "all_reduce(float32[2, 3], max)",
        "state": "completed",
        "inputs": tensors,
        "outputs": tensors,
    }
    [dumped] = dump["entries"]
    assert (dump["version"], {field: dumped[field] for field in entry}) == (1, entry), dump

    pending = tp.all_gather_async(x, dim=1, timeout=timedelta(seconds=30))
    assert tp.cpu().all_gather_object(tp.rank()) == [0, 1]
    assert pending.wait().sum() == 12
    assert "cp" in pgs
    assert not hasattr(pgs, "inter_dist_opt")
    assert len(pgs.hcp) == 2
    assert isinstance(pgs.rank(), rankmesh.GlobalRank)
    rankmesh.Hierarchy([pgs.node, pgs.cross_node]).all_reduce(x)
    assert rankmesh.autograd.reduce_from_region(tp, x).sum() == 48

    @tp.remote(postprocess=float)
    def total(x):
        return x.sum()

    tp.serve("score", lambda x, k: x * k)
    assert total(x) == 24
    assert tp.call(1, "score", 2, k=3, timeout=30.0) == 6
    assert tp.call_all("score", 2, k=3) == [6, 6]
    assert Model(pgs).step(10) == 11 - tp.rank()

    model = DistributedDataParallel(torch.nn.Linear(3, 1), process_group=pgs.dp_cp.torch())
    model(x).sum().backward()
    assert model.module.bias.grad == 2
    assert pgs.device_mesh("cp", "tp")["tp"].size() == 2
print("done")
