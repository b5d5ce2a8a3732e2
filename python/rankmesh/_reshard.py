"""Moving tensors from one layout to another."""

import torch

from . import _native
from ._controls import Timeout
from ._native import Pending
from ._weights import ReadResult, WeightReader, Weights


class ReshardPlan:
    """What `Group.plan_reshard` gives. Each run reads the sources and the targets anew."""

    def __init__(
        self,
        group: _native.Group,
        sources: Weights,
        targets: Weights,
        buffer_bytes: int,
        strict: bool,
        timeout: Timeout | None,
    ) -> None:
        self._readers = WeightReader(sources, "source"), WeightReader(targets, "target")
        self._native = _native.Resharder(group, self._read(), buffer_bytes, strict, timeout)

    def __repr__(self) -> str:
        return (
            f"<ReshardPlan that sends {self.bytes_sent:,} bytes, "
            f"receives {self.bytes_received:,} and copies {self.bytes_copied:,}>"
        )

    def run(self, *, timeout: Timeout | None = None) -> None:
        """Fills the targets with what the sources hold now. Every member calls it.

        A module is followed as it changes. If the tensors of a dict are no longer their module's,
        or if the first run finds that sources which should be equal are not, nothing is written,
        and every member gets the same MismatchError.
        """
        self._native.run(self._read(), timeout)

    def run_async(self, *, timeout: Timeout | None = None) -> Pending[None]:
        """Starts `run`. With CUDA tensors it blocks until every member has called it."""
        return self._native.start(self._read(), timeout)

    @property
    def unused_sources(self) -> list[str]:
        """The names of all members' sources that no member's target names, sorted."""
        return self._native.unused_sources()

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

    def _read(self) -> list[ReadResult]:
        # Within a block of autocast, a model would go on with its casts of the old weights.
        torch.clear_autocast_cache()
        return [reader.read() for reader in self._readers]
