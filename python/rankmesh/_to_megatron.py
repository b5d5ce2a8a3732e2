"""Converts our groups into Megatron-Core's own ProcessGroupCollection."""

import dataclasses
import importlib
from collections.abc import Mapping
from typing import Any

from ._group import Group
from ._job import Job
from ._plan import Mesh
from .errors import Error

# These fields belong to optional features. The tables give their values when the feature is off.
_OTHERWISE_THE_SAME_AS = {
    "dp_gtp_remat": "dp",
    "dp_cp_gtp_remat": "dp_cp",
    "expt_dp_gtp_remat": "expt_dp",
    "tp_ep_pp_with_egtp_remat": "tp_ep_pp",
    "inter_expt_dist_opt": "inter_dist_opt",
}
_OTHERWISE_NONE = ("dp_cp_ag", "expt_dp_ag")
_OTHERWISE_SINGLE_RANK = ("gtp_remat", "expt_gtp_remat")
_BY_SIZE = ("dynamic_cp", "dynamic_tp_cp")


def make_megatron_collection(
    groups: Mapping[str, object], job: Job | None, mesh: Mesh | None
) -> Any:
    """Fills every field. In `groups`, a built-in group that this rank lacks is None."""
    result = importlib.import_module("megatron.core.process_groups_config").ProcessGroupCollection()
    groups = dict.fromkeys(_absent_fields(mesh) if mesh else []) | dict(groups)
    for field in dataclasses.fields(result):
        if field.name in _BY_SIZE:
            sizes = mesh.dynamic_cp() if mesh else []
            value: object = {size: _as_torch(groups[f"{field.name}_{size}"]) for size in sizes}
        else:
            value = _megatron_field(groups, job, field.name)
        setattr(result, field.name, value)
    return result


def _absent_fields(mesh: Mesh) -> list[str]:
    """Names the fields that must be None for this mesh.

    Under GTP, Megatron makes no Gloo groups, and its optimizer relies on their being None.
    """
    sizes = mesh.sizes()
    is_absent = {
        "inter_expt_dist_opt": sizes.expert_optimizer_instances == 1,
        "intra_dp_cp_gloo": sizes.gtp > 1,
        "intra_expt_dp_gloo": sizes.gtp > 1 or sizes.egtp > 1,
    }
    return [field for field in is_absent if is_absent[field]]


def _megatron_field(groups: Mapping[str, object], job: Job | None, field: str) -> object:
    for name in (field, _OTHERWISE_THE_SAME_AS.get(field, field.removesuffix("_gloo"))):
        if name in groups:
            return _as_torch(groups[name], shadow=field.endswith("_gloo"))
    if field in _OTHERWISE_NONE:
        return None
    if field in _OTHERWISE_SINGLE_RANK:
        return job and Group(job.single_rank_group(), job).torch()
    # Megatron would read an unset field as "not needed", and would compute wrong gradients.
    raise Error(
        f"this release of Megatron-Core has a group {field!r} that rankmesh does not know; "
        f"define it under `groups`, or set pgs[{field!r}] = None if your model does not use it"
    )


def _as_torch(group: object, *, shadow: bool = False) -> object:
    if isinstance(group, list):
        return [_as_torch(level, shadow=shadow) for level in group]
    if not isinstance(group, Group):
        return group
    return (group.cpu() if shadow else group).torch()
