"""The smallest rankmesh program: it sums a tensor over tp, and gathers rank numbers over pp.

usage: rankmesh run examples/hello.yaml -- python examples/hello.py
"""

import torch

import rankmesh

with rankmesh.init() as pgs:
    who = pgs.plan().describe(pgs.rank())
    x = torch.ones(4, device=pgs.device())
    pgs.tp.all_reduce(x)
    stages = pgs.pp.cpu().all_gather_object(pgs.rank())
    print(f"{who}: x is {x[0]}, and the pipeline ends at rank {stages[-1]}")
