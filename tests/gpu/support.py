import contextlib

import pytest
import torch
import torch.distributed as dist
from gpu_ranks import SIMULATED, ledger, on_ranks

import rankmesh

counts_nccl = pytest.mark.simulated("counts what reaches NCCL")

NCCL_COUNTS = ("launches", "calls", "bytes")
# These leave out the work inside NCCL, so they do not compare two ways of using it.
CUDA_COUNTS = ("kernels", "bytes_copied", "flag_waits", "mappings_made")


def needs_torch(version, feature):
    return pytest.mark.skipif(
        torch.__version__ < version, reason=f"torch {version} added {feature}"
    )


def on_mesh(ranks, body, groups=None, runtime=None, victims=(), gpus=None, **mesh):
    """Runs `body(pgs)` on every rank of a job, by default one of data parallelism alone."""

    def run(_rank):
        spec = {"mesh": mesh, "groups": groups or {}}
        with rankmesh.init(spec | {"runtime": {"timeout": "60s"} | (runtime or {})}) as pgs:
            assert pgs.device().type == "cuda"
            result = body(pgs)
        assert not SIMULATED or ledger()["contexts"] == 1, "it took memory on another rank's GPU"
        return result

    return on_ranks(ranks, run, victims=victims, gpus=gpus)


def on_stock_torch(ranks, body, **options):
    def run(rank):
        dist.init_process_group("nccl")
        result = body(rank)
        dist.destroy_process_group()
        return result

    return on_ranks(ranks, run, **options)


def beside_stock_torch(ranks, body):
    """What `body(group)` gives on a group of ours, and on one of torch's."""
    return (
        on_mesh(ranks, lambda pgs: body(pgs.dp.torch())),
        on_stock_torch(ranks, lambda _rank: body(dist.group.WORLD)),
    )


def nccl_of(group):
    return group._get_backend(torch.device("cuda"))


def full(value, *shape, **options):
    return torch.full(shape, float(value), device="cuda", **options)


@contextlib.contextmanager
def cost(counts=NCCL_COUNTS):
    """The device memory that the block adds at its peak and, if simulated, its counts."""
    used, before = {}, ledger() if SIMULATED else {}
    torch.cuda.reset_peak_memory_stats()
    allocated = torch.cuda.memory_allocated()
    yield used
    used["memory"] = torch.cuda.max_memory_allocated() - allocated
    for name in counts if SIMULATED else ():
        used[name] = ledger()[name] - before[name]
    if SIMULATED:
        # All that the process has, since torch connects its groups at once from 2.15 on.
        used["communicators"] = ledger()["communicators"]
