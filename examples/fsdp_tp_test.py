"""Trains a transformer block with FSDP2 and tensor parallelism on 8 in-process ranks.

Its losses and its weights must match those of the same model without any sharding. Run it with
`pytest examples/fsdp_tp_test.py`.
"""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from rankmesh.testing import run_ranks

VOCABULARY, WIDTH, HEAD_WIDTH = 64, 32, 8
BATCH, LENGTH, STEPS = 8, 16, 3


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4))
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        normed = self.norm1(x)
        q, k, v = (
            layer(normed).unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2)
            for layer in (self.q, self.k, self.v)
        )
        heads = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(heads.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norm2(x))))


def make_model() -> nn.Sequential:
    torch.manual_seed(0)  # Each rank has its own generator, so all of them get the same weights.
    return nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), Block(), nn.Linear(WIDTH, VOCABULARY))


def train(model: nn.Module, share: int = 0, shares: int = 1) -> torch.Tensor:
    """Trains on one share of each batch, and returns the loss of each step."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    losses = []
    for _ in range(STEPS):
        tokens = torch.randint(VOCABULARY, (BATCH, LENGTH + 1)).chunk(shares)[share]
        loss = F.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    return torch.stack(losses)


def check_against_unsharded(mesh: DeviceMesh) -> None:
    """Every rank calls it, with a mesh whose dimensions are dp and tp."""
    whole = make_model()
    expected_losses = train(whole)

    model = make_model()
    columns = {name: ColwiseParallel() for name in ("q", "k", "v", "up")}
    rows = {name: RowwiseParallel() for name in ("out", "down")}
    parallelize_module(model[1], mesh["tp"], {**columns, **rows})
    fully_shard(model[1], mesh=mesh["dp"])
    fully_shard(model, mesh=mesh["dp"])
    losses = train(model, mesh["dp"].get_local_rank(), mesh["dp"].size())

    dist.all_reduce(losses, group=mesh["dp"].get_group())
    torch.testing.assert_close(losses / mesh["dp"].size(), expected_losses)
    weights = {name: weight.full_tensor() for name, weight in model.state_dict().items()}
    torch.testing.assert_close(weights, dict(whole.state_dict()))


def test_matches_an_unsharded_run() -> None:
    run_ranks(
        {"mesh": {"dp": 4, "tp": 2}},
        lambda pgs: check_against_unsharded(pgs.device_mesh("dp", "tp")),
    )
