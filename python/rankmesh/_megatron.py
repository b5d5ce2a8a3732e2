"""Groups as Megatron-Core's own collection."""

import dataclasses
import importlib
from collections.abc import Mapping
from typing import Any

from ._group import Group
from ._job import Job
from .errors import Error

# Megatron's fields for features that a mesh lacks, and what they are with the feature off.
_MEGATRON_ALIASES = {
    "dp_gtp_remat": "dp",
    "dp_cp_gtp_remat": "dp_cp",
    "expt_dp_gtp_remat": "expt_dp",
    "tp_ep_pp_with_egtp_remat": "tp_ep_pp",
    "inter_expt_dist_opt": "inter_dist_opt",
}
_MEGATRON_NONE = ("dp_cp_ag", "expt_dp_ag")
_MEGATRON_ALONE = ("gtp_remat", "expt_gtp_remat")
_MEGATRON_EMPTY = ("dynamic_cp", "dynamic_tp_cp")


def make_megatron_collection(groups: Mapping[str, object], job: Job | None) -> Any:
    """`groups` has None for each built-in group that this rank lacks."""
    result = importlib.import_module("megatron.core.process_groups_config").ProcessGroupCollection()
    for field in dataclasses.fields(result):
        setattr(result, field.name, _megatron_field(groups, job, field.name))
    return result


def _megatron_field(groups: Mapping[str, object], job: Job | None, field: str) -> object:
    if field in _MEGATRON_NONE:
        return None
    if field in _MEGATRON_ALONE:
        return job and Group(job.alone(), job).torch()
    if field in _MEGATRON_EMPTY:
        return {}
    name = _MEGATRON_ALIASES.get(field, field.removesuffix("_gloo"))
    if name in groups:
        return _as_torch(groups[name], shadow=field.endswith("_gloo"))
    # Megatron takes an unset field for "not needed", and then computes wrong gradients.
    raise Error(
        f"this release of Megatron-Core has a group {field!r} that rankmesh does not know; "
        f"define it under `groups`, or set pgs[{field!r}] = None if your model does not use "
        "it"
    )


def _as_torch(group: object, shadow: bool) -> object:
    if isinstance(group, list):
        return [_as_torch(level, shadow) for level in group]
    if not isinstance(group, Group):
        return group
    return (group.cpu() if shadow else group).torch()
