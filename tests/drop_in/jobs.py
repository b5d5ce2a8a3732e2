import warnings

import torch.distributed as dist
from gpu_ranks import on_ranks
from pretrain_job import ON_CPU

import rankmesh

BACKEND = "gloo" if ON_CPU else "nccl"
DEVICE = "cpu" if ON_CPU else "cuda"


def on_megatron(ranks, body, spec=None, *, stock=False, initialise=True):
    """What `body(parallel_state)` returns on each rank of a program that knows no rankmesh."""

    def be_rank(_rank):
        warnings.simplefilter("ignore")
        if not stock:
            rankmesh.megatron.install(spec)
        from megatron.core import parallel_state

        if initialise:
            dist.init_process_group(BACKEND)
        result = body(parallel_state)
        if dist.is_initialized():
            dist.destroy_process_group()
        return result

    return on_ranks(ranks, be_rank, limit=240)


def beside_stock(ranks, body):
    return on_megatron(ranks, body), on_megatron(ranks, body, stock=True)
