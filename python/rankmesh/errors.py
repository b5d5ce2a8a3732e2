"""The errors that rankmesh raises.

A message names the group, the rank, the cause and the remedy.
"""

import builtins
from dataclasses import dataclass
from typing import Literal

from ._ranks import GlobalRank


@dataclass(frozen=True)
class Verdict:
    """The diagnosis of why an operation timed out or lost a peer.

    `culprits` are the ranks at fault, and `finding` says what is wrong with them. `text` also shows
    the chain of waiting ranks that leads to them.
    """

    cause: Literal[
        "unknown",
        "dead_or_frozen",
        "late",
        "left_early",
        "different_operation",
        "cycle",
        "unreachable",
        "store_lost",
        "replaced",
        "gpu_stuck",
        "gpu_error",
    ]
    culprits: list[GlobalRank]
    text: str
    finding: str


class Error(RuntimeError):
    """The base class of all rankmesh's errors."""


class SpecError(Error, ValueError):
    """The spec cannot be read, or describes an impossible job."""

    line: int
    column: int


class SetupError(Error):
    """The job cannot start: its launcher, its device or its ranks are not what the spec needs."""


class ArgumentError(Error, ValueError):
    """A call was refused before anything was sent. Its tensors and its group are unharmed."""


class NanError(ArgumentError):
    """The NaN check refused a tensor."""


class MismatchError(Error):
    """The members of a group disagree about a call. The group stays usable."""


class CommunicationError(Error):
    """A wait for other ranks failed."""

    verdict: Verdict


class TimeoutError(CommunicationError, builtins.TimeoutError):
    """A deadline passed. The group is unusable until a regroup, unless this was a remote call."""


class PeerError(CommunicationError):
    """The connection to a peer, or to the store, was lost or could not be made."""


class GpuError(CommunicationError):
    """This rank's own GPU has failed: CUDA reported an error, or NCCL ran out of memory."""


class RecoveryError(CommunicationError):
    """The job could not regroup or shrink. Every rank that tried gets the same error."""


class ExcludedError(Error):
    """The job continues without this process. Its collection has been closed."""


class AbortedError(Error):
    """The group was aborted or closed, or an earlier operation on it failed."""


class RemoteError(Error):
    """A remote call reached its peer, but the function raised or the peer refused the call.

    `traceback` shows where the function raised, and is empty if the call was refused.
    """

    peer: GlobalRank
    function: str
    reason: str
    traceback: str


class RemoteTraceback(Exception):
    """The `__cause__` of a RemoteError, through which Python prints the peer's traceback."""


class UnsetGroupError(Error, AttributeError, KeyError):
    """The program asked for a group that this rank does not have."""

    __str__ = Error.__str__


class DeadlockError(CommunicationError):
    """Every remaining rank of `testing.run_ranks` is blocked, so none can continue."""


class RankError(Error):
    """A rank of `testing.run_ranks` raised an exception, which is this error's `__cause__`."""

    rank: GlobalRank
