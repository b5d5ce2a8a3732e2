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
    """Joins jobs that were launched separately into one collection, with a mesh for each job.

    Every rank of every job calls it with the same `address` and `jobs`, and with the name of its
    own `job`. Rank 0 of the first job listens at `address`, which is a HOST:PORT that nothing else
    uses.

    `rank` and `size` refer to the caller's own job. They default to torch.distributed's values, or
    else to the launcher's. `device` defaults to the current GPU, if there is one. `secret` defaults
    to $RANKMESH_SECRET; if that is unset too, the jobs agree on a secret as they meet.

    The jobs' own groups are not affected, and closing this collection does not wait for any peer.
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
