"""One rank of a job of any size, which has no peers."""

from typing import Any, NamedTuple

from torch import Tensor

from . import _native
from ._collection import ProcessGroupCollection
from ._job import Job
from ._rank_state import RankState
from ._spec import SpecSource, read_spec


class RecordedCall(NamedTuple):
    """A call that a FakeRank has made.

    `bytes` is the size of what the rank sends or, if it only receives, of what arrives.
    """

    group: str
    operation: str
    bytes: int


class FakeRank:
    """Plays one rank of a job of any size, without any peers, and records the calls that it makes.

    Its groups answer as if every member had passed the same arguments as this rank, so results have
    the right shapes. A receive gives zeros, and a remote call runs the function that this rank
    itself serves. Pass `world_size` if the spec leaves it open. Keywords such as `tp=2` replace
    keys of the spec's mesh.

    torch.distributed sees this rank from the start of a `with` block, or from a call of `torch()`
    or `device_mesh`, until the fake rank is closed. Then it sees what it saw before.
    """

    def __init__(
        self, spec: SpecSource, rank: int, world_size: int | None = None, **mesh: Any
    ) -> None:
        self._native = _native.FakeRank(read_spec(spec, mesh), rank, world_size)
        job = Job(self._native.groups(), owns_process=False, state=RankState())
        self._groups = ProcessGroupCollection._built(job.native, job)

    def __enter__(self) -> "FakeRank":
        self._groups.world.torch()
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def groups(self) -> ProcessGroupCollection:
        """Returns the rank's collection, to pass to the code under test."""
        return self._groups

    def will_receive(self, group: str, value: object) -> None:
        """Queues `value` as the result of the group's next call that receives from a single peer.

        That is a receive, or a broadcast or scatter in which this rank is not the root. A call that
        would learn its shapes from the peer raises ArgumentError if nothing is queued.
        """
        if _is_tensors(value):
            self._native.will_receive_tensors(group, value)
        else:
            self._native.will_receive_object(group, value)

    def calls(self) -> list[RecordedCall]:
        """Returns every call so far, in order. An exchange is listed as its sends and receives."""
        return [RecordedCall(*call) for call in self._native.calls()]

    def bytes(self, group: str = "", operation: str = "") -> int:
        """Returns the total bytes of the calls with this group and operation; "" matches any."""
        return self._native.bytes(group, operation)

    def clear_calls(self) -> None:
        """Forgets the calls that have been recorded."""
        self._native.clear_calls()

    def close(self) -> None:
        """Takes the rank's groups out of torch.distributed. The recorded calls stay."""
        self._groups.close()


def _is_tensors(value: object) -> bool:
    """Returns whether a call on tensors could receive this. Anything else travels as a pickle."""
    if isinstance(value, dict):
        return all(isinstance(key, str) and isinstance(value[key], Tensor) for key in value)
    return all(isinstance(each, Tensor) for each in (value if isinstance(value, list) else [value]))
