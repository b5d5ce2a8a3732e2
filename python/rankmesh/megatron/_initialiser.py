"""One call of Megatron's initialiser, as a spec's mesh."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from .. import _native
from ._agreement import refuse_conflict, require_agreement
from ._names import name_of

# The initialiser's arguments, by the mesh's keys.
ARGUMENTS = {
    "tp": "tensor_model_parallel_size",
    "cp": "context_parallel_size",
    "pp": "pipeline_model_parallel_size",
    "ep": "expert_model_parallel_size",
    "etp": "expert_tensor_parallel_size",
    "vpp": "virtual_pipeline_model_parallel_size",
    "hcp": "hierarchical_context_parallel_sizes",
    "optimizer_instances": "num_distributed_optimizer_instances",
    "expert_optimizer_instances": "expert_num_distributed_optimizer_instances",
    "gtp": "gtp_remat_size",
    "egtp": "expert_gtp_remat_size",
    "dynamic_cp": "dynamic_context_parallel",
    "min_dynamic_cp": "min_dynamic_context_parallel_size",
    "order": "order",
}
# By key: the initialiser's argument, and the group that it chooses.
_STAGES = {
    "embedding_stages": ("get_embedding_ranks", "embd"),
    "position_embedding_stages": ("get_position_embedding_ranks", "pos_embd"),
}


def written_keys(spec: _native.Spec) -> dict[str, Any]:
    """The values that the spec's text gives, of the keys in ARGUMENTS."""
    mesh = _native.mesh_of(spec)
    return {key: value for key in ARGUMENTS if (value := getattr(mesh, key)) not in (None, [])}


class InitialiserCall:
    """`arguments` are the program's, and the spec's where it gave none. They must agree."""

    def __init__(
        self, spec: _native.Spec, initialiser: Callable[..., object], given: dict[str, Any]
    ) -> None:
        parameters = inspect.signature(initialiser).parameters
        supplied = {
            name: value for name, value in _as_arguments(spec).items() if name in parameters
        }
        self.arguments = supplied | given
        self._values = {name: each.default for name, each in parameters.items()} | self.arguments
        self._mesh = _as_mesh(self._values)
        self._first_members: dict[str, Sequence[int]] = {}
        for key, written in written_keys(spec).items():
            name = ARGUMENTS[key]
            if name not in parameters:
                name += ", which this release of Megatron lacks,"
            if key != "order":
                require_agreement(spec, f"mesh.{key}", written, name, getattr(self._mesh, key))

    def record_group(self, group_desc: str | None, members: Sequence[int]) -> str | None:
        """Every rank hears of every group. Returns its name, if it is a known one."""
        name = name_of(group_desc or "")
        alike = self._mesh.expert_optimizer_instances == self._mesh.optimizer_instances
        if name == "inter_expt_dist_opt" and alike:
            name = "inter_dist_opt"
        if name:
            self._first_members.setdefault(name, members)
        return name

    def complete(self, spec: _native.Spec, world_size: int) -> _native.Spec | None:
        """Once the groups are made: the spec with this layout, if a mesh can express it."""
        if (
            self._values.get("rank_offset")
            or self._values.get("local_world_size") not in (None, world_size)
            or self._values.get("gtp_remat_num_sequence_shards", 1) != 1
        ):
            return None
        written, mesh = _native.mesh_of(spec), self._mesh
        for key, (argument, group) in _STAGES.items():
            stages = self._stages_in(group)
            setattr(mesh, key, stages)
            if (listed := getattr(written, key)) is not None:
                require_agreement(spec, f"mesh.{key}", sorted(listed), f"{argument}'s", stages)
        made = _native.with_mesh(spec, mesh)
        plan = _native.Plan(made, world_size)
        if written.dp:
            dp = len(plan.group_of("dp", 0) or [])
            require_agreement(spec, "mesh.dp", written.dp, "what Megatron's sizes leave", dp)
        if written.order:
            asked, mesh.order = mesh.order, written.order
            if _axes(_native.Plan(_native.with_mesh(spec, mesh), world_size)) != _axes(plan):
                refuse_conflict(
                    spec,
                    "mesh.order",
                    "-".join(written.order),
                    "Megatron's order, whose only flag is --use-tp-pp-dp-mapping,",
                    "-".join(asked),
                )
        return made

    def _stages_in(self, group: str) -> list[int]:
        pipeline = self._first_members.get("pp", [])
        members = self._first_members.get(group, [])
        return [stage for stage, rank in enumerate(pipeline) if rank in members]


def _axes(plan: _native.Plan) -> list[list[int] | None]:
    """Grids that agree around rank 0 agree everywhere."""
    return [plan.group_of(name, 0) for name in ("tp", "cp", "dp", "pp", "ep", "expt_tp", "expt_dp")]


def _as_arguments(spec: _native.Spec) -> dict[str, Any]:
    written = written_keys(spec)
    if written.get("vpp") == 1:
        del written["vpp"]
    if "order" in written:
        written["order"] = "-".join(written["order"]).replace("gtp", "gtp_remat")
    arguments = {ARGUMENTS[key]: value for key, value in written.items()}
    for key, (argument, _) in _STAGES.items():
        if (stages := getattr(_native.mesh_of(spec), key)) is not None:
            arguments[argument] = lambda ranks, stages=stages: [ranks[i] for i in sorted(stages)]
    return arguments


def _as_mesh(arguments: dict[str, Any]) -> _native.MeshSpec:
    """With what Megatron takes None, or an argument that it lacks, to mean."""
    asked = {key: arguments.get(name) for key, name in ARGUMENTS.items()}
    order = str(asked.pop("order") or "tp-cp-ep-dp-pp").lower()
    mesh = _native.MeshSpec()
    mesh.order = order.replace("gtp_remat", "gtp").split("-")
    mesh.hcp = list(asked.pop("hcp") or [])
    mesh.dynamic_cp = bool(asked.pop("dynamic_cp"))
    asked["etp"] = asked["etp"] or asked["tp"]
    asked["expert_optimizer_instances"] = (
        asked["expert_optimizer_instances"] or asked["optimizer_instances"]
    )
    if not mesh.dynamic_cp:
        asked["min_dynamic_cp"] = 1
    for key, size in asked.items():
        setattr(mesh, key, size or 1)
    return mesh
