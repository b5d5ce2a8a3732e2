"""The collectives between the trainer's ranks and vLLM's workers, which both sides run alike."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from .._build import join_jobs
from .._reshard import ReshardPlan
from .._weights import Weights
from ..errors import MismatchError

TRAINER = "trainer"
# A worker says this if it failed only because another rank did. vLLM passes on nothing but text.
LOST_CONTACT = "this worker lost contact with the other ranks"
# plan_reshard needs a buffer of at least this size for each member.
_SMALLEST_BUFFER_BYTES = 256


class TensorInfo(NamedTuple):
    """One of the trainer's tensors, as a whole. It travels as JSON, so `dtype` is a name."""

    name: str
    shape: Sequence[int]
    dtype: str

    def torch_dtype(self) -> torch.dtype:
        dtype: torch.dtype = getattr(torch, self.dtype)
        return dtype

    def nbytes(self) -> int:
        return math.prod(self.shape) * self.torch_dtype().itemsize


@dataclass
class Settings:
    """What both sides need in order to connect. The trainer chooses them.

    `job_sizes` maps the name of each job, with the trainer's first, to its number of ranks.
    """

    address: str
    job_sizes: dict[str, int]
    tensors: list[TensorInfo]
    buffer_bytes: int
    timeout_s: float

    def __post_init__(self) -> None:
        self.tensors = [TensorInfo(*each) for each in self.tensors]


class Connection:
    """One rank's end of the connection. Every rank of every job calls its methods in one order.

    Nothing is pickled, so whoever can reach vLLM's routes cannot make its workers run code.
    """

    def __init__(self, settings: Settings, job: str, rank: int, device: torch.device) -> None:
        self.settings = settings
        self.is_planned = False
        self._slices: ReshardPlan | None = None
        self._batches: list[ReshardPlan] = []
        self._whole: set[str] = set()
        self._joint = join_jobs(
            settings.address,
            list(settings.job_sizes),
            job,
            rank=rank,
            size=settings.job_sizes[job],
            device=device,
            timeout=settings.timeout_s,
        )
        self._name = f"rank {rank} of {job}"

    def plan(
        self,
        *,
        sources: Weights,
        slices: Mapping[str, Any],
        whole: Iterable[str],
        batch: Callable[[list[TensorInfo]], tuple[Weights, Weights]],
        problem: str | None = None,
    ) -> None:
        """Plans every later update, or raises MismatchError on all ranks if any has a `problem`.

        A trainer gives `sources`. A worker gives the targets that are `slices` of its parameters,
        and names the tensors that it needs `whole`. Those move in batches, and `batch` returns the
        sources and the targets for one.
        """
        needs = self._share(problem, {"slices": bool(slices), "whole": list(whole)})
        self._whole = {name for each in needs for name in each["whole"]}
        cap = self.settings.buffer_bytes
        batches = split_into_batches(self.whole_tensors(), cap // 2)
        world = self._joint.world
        # Half of the cap is for one batch. Every plan keeps its buffers, so a quarter is for the
        # plan of the slices, and the plans of the batches share the last quarter.
        smallest = _SMALLEST_BUFFER_BYTES * world.size()
        if any(each["slices"] for each in needs):
            own = max(cap // 4, smallest) if batches else cap
            self._slices = world.plan_reshard(sources, slices, buffer_bytes=own)
        for each in batches:
            own = max(cap // 4 // len(batches), smallest)
            self._batches.append(world.plan_reshard(*batch(each), buffer_bytes=own))
        self.is_planned = True

    def whole_tensors(self) -> list[TensorInfo]:
        """Returns the tensors that any worker needs whole."""
        return [tensor for tensor in self.settings.tensors if tensor.name in self._whole]

    def move(self, after_batch: Callable[[], None] = lambda: None) -> None:
        """Moves the slices, and then each batch of whole tensors."""
        if self._slices is not None:
            self._slices.run()
        for batch in self._batches:
            batch.run()
            after_batch()

    def confirm(self, problem: str | None = None) -> None:
        """Ends an update, and raises MismatchError on all ranks if any has a `problem`."""
        self._share(problem, None)

    def abort(self) -> None:
        """Releases this rank from the collective that it waits in. Any thread may call it."""
        self._joint.abort()

    def close(self) -> None:
        self._slices, self._batches = None, []
        self._joint.close()

    def _share(self, problem: str | None, value: object) -> list[Any]:
        own = bytearray(json.dumps([problem and f"{self._name}: {problem}", value]).encode())
        gathered = self._joint.world.cpu().all_gather_v(torch.frombuffer(own, dtype=torch.uint8))
        reports = [json.loads(bytes(each.tolist())) for each in gathered]
        if problems := [problem for problem, _ in reports if problem]:
            others = f"\n{len(problems)} workers have a problem in all." if problems[1:] else ""
            raise MismatchError(f"The weight update failed on {problems[0]}{others}")
        return [value for _, value in reports]


def split_into_batches(tensors: list[TensorInfo], batch_bytes: int) -> list[list[TensorInfo]]:
    """Splits the list into runs of at most `batch_bytes`. A larger tensor is a run of its own."""
    batches: list[list[TensorInfo]] = []
    size = 0
    for tensor in tensors:
        if not batches or size + tensor.nbytes() > batch_bytes:
            batches.append([])
            size = 0
        batches[-1].append(tensor)
        size += tensor.nbytes()
    return batches
