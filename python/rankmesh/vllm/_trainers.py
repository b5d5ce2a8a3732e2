"""Keeps the trainer's ranks in step, over a group of their own that outlives any vLLM."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import torch.distributed as dist

from .._group import Group
from ..errors import AbortedError, ArgumentError, CommunicationError, Error, Verdict

T = TypeVar("T")


class Trainers:
    """The ranks of a rankmesh group, of a torch group, or by default of torch's world."""

    def __init__(self, group: "Group | dist.ProcessGroup | None") -> None:
        self._group = group
        if group is not None:
            if not isinstance(group, Group | dist.ProcessGroup):
                raise ArgumentError(f"`group` must be a process group, and not {group!r}")
            self.rank, self.size = group.rank(), group.size()
        elif dist.is_initialized():
            self.rank, self.size = dist.get_rank(), dist.get_world_size()
        elif os.environ.get("WORLD_SIZE", "1") == "1":
            self.rank, self.size = 0, 1
        else:
            raise ArgumentError(
                "the trainer has several ranks, but torch.distributed is not initialised; pass "
                "the group of the trainer's ranks as `group`"
            )

    def together(self, step: Callable[[], T]) -> list[T]:
        """Runs `step` on every rank, and returns all the results. If it fails on any, all raise.

        They raise the error of the lowest rank that did not merely lose a peer, since losing a peer
        is what the other ranks see of that rank's failure.
        """
        own: Exception | None = None
        result = None
        try:
            result = step()
        except Exception as error:
            own = error
        kind = type(own) if isinstance(own, Error) else Error
        text = str(own) if isinstance(own, Error) else f"trainer rank {self.rank} raised {own!r}"
        failure = None if own is None else (kind, text, getattr(own, "verdict", None))
        outcomes = self._gather((result, failure))
        failed = [(rank, *failure) for rank, (_, failure) in enumerate(outcomes) if failure]
        if not failed:
            return [result for result, _ in outcomes]
        rank, kind, text, verdict = min(failed, key=lambda each: _is_knock_on(each[1]))
        if rank == self.rank and own is not None:
            raise own
        shared = kind(text)
        if isinstance(shared, CommunicationError):
            shared.verdict = verdict or Verdict("unknown", [], text, text)
        raise shared

    def _gather(self, value: object) -> list[Any]:
        if self.size == 1:
            return [value]
        if isinstance(self._group, Group):
            return self._group.cpu().all_gather_object(value)
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value, self._group)
        return values


def _is_knock_on(kind: type[Error]) -> bool:
    return issubclass(kind, CommunicationError | AbortedError)
