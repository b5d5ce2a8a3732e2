"""The three kinds of result that a suite can yield. tables.py prints each kind in its own table.

A `Comparison` names a `Peer` and has no limit. A `Budget` has a limit and names no peer. A number
that we chose ourselves therefore cannot be reported as an alternative that rankmesh has beaten.

Every figure is a cost, such as a time or a count of threads, so less is better. Each object holds
the figures of one run, in seconds unless `unit` says otherwise.
"""

import enum
from dataclasses import KW_ONLY, dataclass


class Peer(enum.Enum):
    """Something that a user could really run in place of rankmesh, to do the same work.

    A limit, a theoretical best, or rankmesh with a feature switched off is not a peer. Use a
    `Budget` for those.
    """

    GLOO = "Gloo"
    FASTER_GLOO = "the faster Gloo"  # c10d's backend or rankmesh's, whichever took less time
    BARE_BACKEND = "the bare backend"  # the group's own c10d backend, called directly
    OPEN_MPI = "Open MPI"
    TORCH = "torch.distributed"
    TORCH_RPC = "torch's RPC"
    TORCH_TEST_CASE = "torch's multi-process test case"
    DEVICE_MESH = "DeviceMesh"
    MEGATRON = "Megatron"
    GATHER = "gather and broadcast"
    IPC_HANDLES = "IPC handles, opened each time"
    IPC_BUCKETS = "IPC buckets"
    LOAD_WEIGHTS = "gather and load_weights"
    CHECKPOINT = "a checkpoint"
    TORCHRUN = "a restart by torchrun"
    TORCHFT = "torchft"


@dataclass(frozen=True)
class Comparison:
    """rankmesh and a peer, measured on the same work."""

    name: str
    ours: float
    peer: Peer
    theirs: float
    _: KW_ONLY
    target: float | None = None  # the lowest ratio that we aim for
    unit: str = "s"
    plotted_bytes: int | None = None  # the tensor's size, if the row belongs on the plot

    def __post_init__(self) -> None:
        if not isinstance(self.peer, Peer):
            raise TypeError(f"{self.peer!r} is not a Peer. To check a limit, use a Budget.")

    def ratio(self) -> float:
        """Above 1 where rankmesh wins, and below 1 where it loses."""
        return self.theirs / self.ours

    def met(self) -> bool:
        """Whether the ratio, rounded as the table prints it, reaches the target."""
        return self.target is None or round(self.ratio(), 2) >= self.target


@dataclass(frozen=True)
class RelativeLimit:
    """A limit of `times * baseline + plus`, where the baseline was measured in the same run."""

    baseline: float
    label: str  # what the baseline is
    _: KW_ONLY
    times: float = 1
    plus: float = 0

    def __float__(self) -> float:
        return float(self.times * self.baseline + self.plus)


@dataclass(frozen=True)
class Budget:
    """A figure of rankmesh's, and a limit that we have set for it."""

    name: str
    ours: float
    limit: float | RelativeLimit
    _: KW_ONLY
    unit: str = "s"

    def percent_used(self) -> int | None:
        """The figure as a percentage of the limit, or None if the limit is zero."""
        return round(100 * self.ours / float(self.limit)) if float(self.limit) else None

    def met(self) -> bool:
        """Whether the figure, rounded as the table prints it, is within the limit."""
        percent = self.percent_used()
        return self.ours == 0 if percent is None else percent <= 100


@dataclass(frozen=True)
class Measurement:
    """A figure that is worth knowing, but has neither a peer nor a limit."""

    name: str
    value: float
    _: KW_ONLY
    unit: str = "s"


Row = Comparison | Budget | Measurement
