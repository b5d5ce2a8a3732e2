"""Moves tensors from one sharding to another."""

import torch

from . import _native
from ._controls import Timeout
from ._native import Pending
from ._weights import WeightReader, Weights, new_fingerprint


class ReshardPlan:
    """The result of `Group.plan_reshard`. Each run reads the sources and targets again."""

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
        given = [reader.read() for reader in self._readers]
        self._native = _native.Resharder(group, given, buffer_bytes, strict, timeout)

    def __repr__(self) -> str:
        return (
            f"<ReshardPlan that sends {self.bytes_sent:,} bytes, "
            f"receives {self.bytes_received:,} and copies {self.bytes_copied:,}>"
        )

    def run(self, *, timeout: Timeout | None = None) -> None:
        """Fills the targets with the current values of the sources. Every member must call it.

        The plan follows changes to a module. Nothing is written, and every member raises the same
        MismatchError, if a dict's tensors no longer belong to the module that they were taken from,
        or if the first run finds that replicas of a source differ.
        """
        self._native.run(self._inputs(), timeout)

    def run_async(self, *, timeout: Timeout | None = None) -> Pending[None]:
        """Starts `run`. With CUDA tensors it blocks until every member has called it."""
        return self._native.start(self._inputs(), timeout)

    @property
    def unused_sources(self) -> list[str]:
        """The names of all members' sources that no member's target names, sorted."""
        return self._native.unused_sources()

    @property
    def bytes_received(self) -> int:
        """The number of bytes that this rank receives in one run."""
        return self._native.bytes_received()

    @property
    def bytes_sent(self) -> int:
        """The number of bytes that this rank sends in one run."""
        return self._native.bytes_sent()

    @property
    def bytes_copied(self) -> int:
        """The number of bytes that one run copies from this rank's sources to its own targets."""
        return self._native.bytes_copied()

    def _inputs(self) -> _native.RunInputs:
        # Inside an autocast block, the model would keep using its cached casts of the old weights.
        torch.clear_autocast_cache()
        seen = new_fingerprint()
        try:
            for reader in self._readers if self._native.is_on_device() else ():
                reader.add_to(seen)
            if (inputs := self._native.reuse(seen)) is not None:
                return inputs
            given = [reader.read() for reader in self._readers]
        finally:
            for reader in self._readers:
                reader.drop_values()
        if not all(reader.has_fingerprint for reader in self._readers):
            seen.invalidate()
        return self._native.inspect(given, seen)
