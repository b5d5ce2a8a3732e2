"""On 4 ranks: group.torch() in torch.distributed's own functions and wrappers."""

import copy
import sys

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor
from torch.testing import assert_close

import rankmesh


def check_collectives(pgs):
    dp, me = pgs.dp.torch(), pgs.dp.rank()
    assert type(dp) is dist.ProcessGroup
    assert (dist.get_rank(), dist.get_rank(dp), dist.get_world_size(dp)) == (pgs.rank(), me, 2)
    assert (
        [dist.get_global_rank(dp, i) for i in range(2)]
        == dist.get_process_group_ranks(dp)
        == pgs.dp.ranks()
    )
    other = pgs.dp.ranks()[1 - me]

    x = torch.tensor([[pgs.rank(), 7.0], [1, 7]])
    dist.all_reduce(x[:, 0], group=dp, async_op=True).wait()
    assert x.tolist() == [[pgs.rank() + other, 7], [2, 7]]
    dist.all_gather_object(names := [None, None], pgs.rank(), group=dp)
    assert names == pgs.dp.ranks()
    own, arrived = torch.tensor([pgs.rank()]), torch.tensor([-1])
    for work in dist.batch_isend_irecv(
        [dist.P2POp(dist.isend, own, other, dp), dist.P2POp(dist.irecv, arrived, other, dp)]
    ):
        work.wait()
    assert arrived.item() == other
    assert functional.all_reduce(own, "max", dp).item() == max(pgs.dp.ranks())
    pgs.dp.serve("values", lambda x: x.tolist())
    assert pgs.dp.call(1 - me, "values", functional.all_reduce(torch.ones(2), "sum", dp)) == [2, 2]
    dist.barrier(dp)


def check_wrappers(pgs):
    torch.manual_seed(0)
    whole, batch = torch.nn.Linear(4, 4), torch.randn(2, 3, 4)
    replica, sharded = copy.deepcopy(whole), copy.deepcopy(whole)
    whole(batch).square().mean().backward()

    ddp = torch.nn.parallel.DistributedDataParallel(replica, process_group=pgs.dp.torch())
    ddp(batch[pgs.dp.rank()]).square().mean().backward()
    assert_close(replica.weight.grad, whole.weight.grad)

    mesh = pgs.device_mesh("dp", "tp")
    assert mesh.mesh.tolist() == [[0, 1], [2, 3]]
    fully_shard(sharded, mesh=mesh["dp"])(batch[pgs.dp.rank()]).square().mean().backward()
    assert_close(sharded.weight.grad.full_tensor(), whole.weight.grad)

    matrix = torch.arange(16.0).view(4, 4)
    tiles = distribute_tensor(matrix, pgs.device_mesh("tp", "dp"), [Shard(0), Shard(1)])
    assert_close(tiles.to_local(), matrix.chunk(2)[pgs.tp.rank()].chunk(2, 1)[pgs.dp.rank()])
    assert_close((tiles @ tiles.t()).full_tensor(), matrix @ matrix.t())


torch_first = sys.argv[1] == "torch_first"
if torch_first:
    dist.init_process_group("gloo")
for _ in range(2):
    with rankmesh.init() as pgs:
        check_collectives(pgs)
        check_wrappers(pgs)
        assert not pgs.world.is_initialized()
        dist.all_reduce(count := torch.ones(1), group=dist.new_group())
        assert count.item() == 4
    assert dist.is_initialized() == torch_first
print("done")
