from collections.abc import Sequence

import torch
import torch.distributed as dist

from . import _native
from ._collection import ProcessGroupCollection
from ._controls import Timeout
from ._job import Job
from ._status import library_folders


def join_jobs(
    address: str,
    jobs: Sequence[str],
    job: str,
    *,
    rank: int | None = None,
    size: int | None = None,
    device: torch.device | str | None = None,
    timeout: Timeout | None = None,
    secret: str | None = None,
    host: str | None = None,
) -> ProcessGroupCollection:
    """Makes one collection of `jobs` that were launched apart, with a mesh for each.

    Every rank of each calls it, with the same `address` and `jobs`, and the name of its own `job`.
    The first job's rank 0 listens at the address, a HOST:PORT that nothing else uses.

    `rank` and `size` are within this job: by default torch.distributed's, or else the launcher's.
    `device` is by default the current GPU, if there is one, and `secret` is $RANKMESH_SECRET.
    Without either, the jobs agree on a secret as they meet.
    Nothing of the jobs' own groups is touched, and closing waits for no peer.
    """
    if rank is None and size is None and dist.is_initialized():
        rank, size = dist.get_rank(), dist.get_world_size()
    chosen = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    if chosen == torch.device("cuda"):
        chosen = torch.device("cuda", torch.cuda.current_device())
    native = _native.join_jobs(
        address, jobs, job, rank, size, chosen, timeout, secret, host, library_folders()
    )
    return ProcessGroupCollection._built(native, Job(native, owns_process=True, is_joined=True))
