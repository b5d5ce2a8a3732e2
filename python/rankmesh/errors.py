"""What rankmesh raises. A message names the group, the rank, the cause and the remedy."""

import builtins
from dataclasses import dataclass
from typing import Literal

from ._ranks import GlobalRank


@dataclass(frozen=True)
class Verdict:
    """Why an operation timed out or lost a peer. `text` has the waits that lead to `finding`."""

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
    """The base of them all."""


class SpecError(Error, ValueError):
    """A spec that cannot be read, or that describes no possible job."""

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
    """A deadline passed. Unless it was a remote call's, the group is unusable until a regroup."""


class PeerError(CommunicationError):
    """The connection to a peer, or to the store, was lost or could not be made."""


class GpuError(CommunicationError):
    """This rank's own GPU has failed: CUDA reported an error, or NCCL ran out of memory."""


class RecoveryError(CommunicationError):
    """The job could not regroup or shrink. Every rank that tried gets the same one."""


class ExcludedError(Error):
    """The job goes on without this process, whose collection is closed."""


class AbortedError(Error):
    """The group was aborted or closed, or an earlier operation on it failed."""


class RemoteError(Error):
    """A remote call reached its peer, whose function raised or which refused the call."""

    peer: GlobalRank
    function: str
    reason: str


class UnsetGroupError(Error, AttributeError, KeyError):
    """A group was read that this rank does not have."""

    __str__ = Error.__str__


class DeadlockError(CommunicationError):
    """No rank of `testing.run_ranks` can go on."""


class RankError(Error):
    """A rank of `testing.run_ranks` raised. Its exception is this one's cause."""

    rank: GlobalRank
