"""Starts this rank's part of a job, or joins jobs that are already running."""

import os
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
import torch.distributed as dist

from . import _native, _private
from ._collection import ProcessGroupCollection
from ._controls import Timeout
from ._job import Job
from ._registered_backends import find_backend
from ._spec import SpecSource, read_spec
from ._status import library_folders
from ._torch_tables import TorchTables
from .errors import ArgumentError, SetupError

# The store at which the ranks meet, this rank's number, and the world size.
StoreAndRank: TypeAlias = "tuple[dist.Store, int, int]"


def init(
    spec: SpecSource = None,
    *,
    store: dist.Store | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    device: torch.device | str | None = None,
    host: str | None = None,
    **mesh: Any,
) -> ProcessGroupCollection:
    """Meets the job's other ranks, and returns this rank's groups. Every rank must call it.

    `spec` is a path or a dict. Keywords such as `tp=2` replace keys of its mesh. If you give
    neither, the spec is read from $RANKMESH_SPEC, which `rankmesh run` and `rankmesh launch` set.

    The ranks meet at `store`, which you must give together with `rank` and `world_size`. Without it
    they use torch.distributed's store if that is initialised, and otherwise the launcher's address.
    `device` overrides both `runtime.device` and the automatic choice of a GPU. `host` overrides the
    host name, which ranks compare to learn whether they share a node.

    On a spare process (see `runtime.spares`), it returns only once that process replaces a lost
    rank. If the job ends first, it raises SystemExit(0).

    Over torch's fake process group there are no ranks to meet, so it returns the groups of a
    `rankmesh.testing.FakeRank`.
    """
    if spec is None and not mesh:
        spec = os.environ.get("RANKMESH_SPEC") or None
    store_and_rank, is_fake = None, type(store).__name__ == "FakeStore"
    if store is not None and rank is not None and world_size is not None:
        store_and_rank = (store, rank, world_size)
    elif store is not None or rank is not None:
        raise ArgumentError("give `store`, `rank` and `world_size` together")
    elif dist.is_initialized() and not TorchTables.default_owner():
        store_and_rank = (_private.GET_DEFAULT_STORE(), dist.get_rank(), dist.get_world_size())
        is_fake = all(part.endswith("fake") for part in dist.get_backend_config().split(","))

    parsed = read_spec(spec, mesh)
    if world_size is not None:
        parsed.expect_world_size(world_size)
    if store_and_rank and is_fake:
        job = _start_fake_job(parsed, *store_and_rank[1:], device)
    else:
        job = start_job(parsed, store_and_rank, device, host)
    return ProcessGroupCollection._built(job.native, job)


def _start_fake_job(
    spec: _native.Spec, rank: int, world_size: int, device: torch.device | str | None
) -> Job:
    if device is not None and torch.device(device).type != "cpu":
        raise SetupError(
            "torch's fake process group has no peers, so `init` gives a fake rank. That takes only "
            f"CPU tensors, and cannot use the device {device}; leave `device` out"
        )
    spec.expect_world_size(world_size)
    return Job(_native.FakeRank(spec, rank, None).groups(), owns_process=True)


def start_job(
    spec: _native.Spec,
    store_and_rank: "StoreAndRank | None",
    device: torch.device | str | None,
    host: str | None = None,
    *,
    for_framework: bool = False,
) -> Job:
    """Joins the job. With `for_framework` it has only `world`; the framework adds the rest."""
    chosen = None if device is None else torch.device(device)
    create = None
    if (backend := spec.backend()) not in (None, "gloo", "nccl"):
        create, kind = find_backend(str(backend), chosen.type if chosen else spec.device())
        chosen = chosen or kind
    native = _native.build(
        spec, store_and_rank, chosen, host, create, for_framework, library_folders()
    )
    if native is None:
        raise SystemExit(0)
    return Job(native, owns_process=True)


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
