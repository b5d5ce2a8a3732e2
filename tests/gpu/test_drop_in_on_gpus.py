"""Programs that rankmesh.install() has put on our groups, beside stock torch."""

import os

import pytest
import torch
import torch.distributed as dist
from gpu_ranks import SIMULATED, on_ranks
from support import full
from torch.nn.parallel import DistributedDataParallel

import rankmesh


def beside_stock(body, arguments):
    """What `body(rank)` gives on 2 ranks after `init_process_group(**arguments())`, on each."""

    def run(stock):
        def be_rank(rank):
            if not stock:
                rankmesh.install()
            dist.init_process_group(**arguments())
            assert dist.group.WORLD.group_name.startswith("rankmesh") != stock
            result = body(rank)
            dist.destroy_process_group()
            return result

        return on_ranks(2, be_rank)

    return run(stock=False), run(stock=True)


def train(_rank):
    torch.manual_seed(0)
    model = DistributedDataParallel(torch.nn.Linear(4, 4).cuda())
    for step in range(3):
        model(full(step + dist.get_rank(), 2, 4)).square().sum().backward()
    return model.module.weight.grad.tolist()


@pytest.mark.parametrize(
    "arguments",
    [
        dict,
        lambda: {"backend": "nccl", "device_id": torch.cuda.current_device()},
        lambda: {"device_id": torch.device("cuda", torch.cuda.current_device())},
        lambda: {"backend": "cuda:nccl,cpu:gloo"},
        lambda: {"backend": "cuda:nccl"},
        lambda: {"backend": "gloo"},
    ],
    ids=["nothing", "an index", "a device", "two backends", "for cuda", "gloo"],
)
def test_each_way_to_ask_for_a_backend_trains_alike(arguments):
    def body(rank):
        mesh = dist.init_device_mesh("cuda", (2, 1), mesh_dim_names=("dp", "tp"))
        dist.all_reduce(total := full(rank + 1, 1), group=mesh.get_group("dp"))
        dist.barrier()
        return train(rank), total.item(), dist.get_backend(), dist.get_backend(mesh.get_group(0))

    ours, stock = beside_stock(body, arguments)
    assert ours == stock


def test_a_gloo_group_takes_cuda_tensors():
    def body(rank):
        group, seen = dist.new_group(backend="gloo"), []
        with torch.cuda.stream(torch.cuda.Stream()):
            dist.broadcast(weight := full(rank + 1, 2, 3), 1, group)
            with torch.inference_mode():
                work = dist.all_reduce(x := full(rank + 1, 3), group=group, async_op=True)
            seen += [weight, *work.get_future().wait(), x]
            dist.all_gather(parts := [full(0, 2), full(0, 2)], full(rank + 5, 2), group)
            dist.all_gather_into_tensor(whole := full(0, 4), full(rank + 7, 2), group)
            dist.reduce_scatter_tensor(share := full(0, 2), whole, group=group)
            seen += [*parts, whole, share]
            if not SIMULATED:  # The simulated GPUs have no sparse tensors.
                dist.all_reduce(sparse := full(rank, 2, 2).to_sparse(), group=group)
                seen.append(sparse.to_dense())
            return [each.tolist() for each in seen]

    ours, stock = beside_stock(body, lambda: {"backend": "nccl"})
    assert ours == stock


@pytest.mark.skipif(torch.__version__ < "2.12", reason="torch 2.11 does not split a Gloo group")
def test_a_gloo_group_sends_cuda_tensors_and_can_be_split():
    def be_rank(rank):
        rankmesh.install()
        dist.init_process_group("gloo")
        x = full(rank + 1, 2, 3).t()
        source = dist.recv(x) if rank == 0 else dist.send(x, 0)
        dist.all_reduce(x, group=dist.split_group(split_ranks=[[0, 1]]))
        return source, x.flatten().tolist()

    assert on_ranks(2, be_rank) == [(1, [4.0] * 6), (None, [4.0] * 6)]


def test_a_gloo_group_writes_into_a_cuda_parameter_without_changing_its_version():
    def be_rank(rank):
        rankmesh.install()
        dist.init_process_group("gloo")
        weight = full(rank + 1, 2).requires_grad_()
        loss = weight.square().sum()
        dist.broadcast(weight, 1)
        loss.backward()  # It would refuse a weight whose version has changed.
        return weight.tolist()

    assert on_ranks(2, be_rank) == 2 * [[2.0, 2.0]]


@pytest.mark.simulated("needs a GPU for each rank")
def test_a_rank_that_chose_no_gpu_takes_that_of_its_launchers_local_rank(tmp_path):
    def be_rank(rank):
        torch.cuda.set_device(0)
        os.environ["LOCAL_RANK"] = str(1 - rank)
        rankmesh.install()
        dist.init_process_group("nccl", f"file://{tmp_path}/store", rank=rank, world_size=2)
        return torch.cuda.current_device()

    assert on_ranks(2, be_rank) == [1, 0]
