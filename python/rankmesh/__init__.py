"""Process groups for model-parallel training, from one YAML mesh spec.

with rankmesh.init("mesh.yaml") as pgs:
    pgs.tp.all_reduce(x)
"""

from . import _run_script

_run_script.run_if_command()

from . import _load_torch  # noqa: F401  (it must be imported before the extension)

# isort: split
from . import _drop_in, autograd, megatron, testing
from ._advisor import advise, estimate
from ._build import init, join_jobs
from ._collection import Change, ProcessGroupCollection
from ._drop_in import install
from ._group import Group, GroupStats, Transfer
from ._hierarchy import Hierarchy
from ._native import Pending
from ._plan import Coordinates, ExpertCoordinates, Mesh, Plan, Sizes, plan
from ._ranks import GlobalRank
from ._remote import Keywords, remote
from ._reshard import ReshardPlan
from ._shards import Shard
from ._status import status
from .errors import (
    AbortedError,
    ArgumentError,
    CommunicationError,
    Error,
    ExcludedError,
    GpuError,
    MismatchError,
    NanError,
    PeerError,
    RecoveryError,
    RemoteError,
    SetupError,
    SpecError,
    TimeoutError,
    UnsetGroupError,
    Verdict,
)

__all__ = [
    "AbortedError",
    "ArgumentError",
    "Change",
    "CommunicationError",
    "Coordinates",
    "Error",
    "ExcludedError",
    "ExpertCoordinates",
    "GlobalRank",
    "GpuError",
    "Group",
    "GroupStats",
    "Hierarchy",
    "Keywords",
    "Mesh",
    "MismatchError",
    "NanError",
    "PeerError",
    "Pending",
    "Plan",
    "ProcessGroupCollection",
    "RecoveryError",
    "RemoteError",
    "ReshardPlan",
    "SetupError",
    "Shard",
    "Sizes",
    "SpecError",
    "TimeoutError",
    "Transfer",
    "UnsetGroupError",
    "Verdict",
    "advise",
    "autograd",
    "estimate",
    "init",
    "install",
    "join_jobs",
    "megatron",
    "plan",
    "remote",
    "status",
    "testing",
]

_drop_in.install_if_enabled()
