"""Moving tensors from one layout to another."""

from . import _native
from ._controls import Timeout
from ._native import Pending
from ._shards import ShardReader, Shards


class ReshardPlan:
    """What `Group.plan_reshard` gives. Each run reads the two dictionaries anew."""

    def __init__(
        self,
        group: _native.Group,
        sources: Shards,
        targets: Shards,
        buffer_bytes: int,
        timeout: Timeout | None,
    ) -> None:
        self._readers = ShardReader(sources, "source"), ShardReader(targets, "target")
        self._native = _native.Resharder(group, self._read(), buffer_bytes, timeout)

    def __repr__(self) -> str:
        return (
            f"<ReshardPlan that sends {self.bytes_sent:,} bytes, "
            f"receives {self.bytes_received:,} and copies {self.bytes_copied:,}>"
        )

    def run(self, *, timeout: Timeout | None = None) -> None:
        """Fills the targets with what the sources hold now. Every member calls it.

        A tensor with other storage than at planning is followed. If one cannot be, nothing is
        written, and every member gets the same MismatchError.
        """
        self._native.run(self._read(), timeout)

    def run_async(self, *, timeout: Timeout | None = None) -> Pending[None]:
        """Starts `run`. With CUDA tensors it blocks until every member has called it."""
        return self._native.start(self._read(), timeout)

    @property
    def bytes_received(self) -> int:
        """By this rank, in one run."""
        return self._native.bytes_received()

    @property
    def bytes_sent(self) -> int:
        """By this rank, in one run."""
        return self._native.bytes_sent()

    @property
    def bytes_copied(self) -> int:
        """From this rank's sources to its own targets, in one run."""
        return self._native.bytes_copied()

    def _read(self) -> list[object]:
        return [reader.read() for reader in self._readers]
