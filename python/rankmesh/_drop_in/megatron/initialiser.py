"""Translates between the arguments of Megatron's `initialize_model_parallel` and a spec's mesh."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from ... import _native
from ..agreement import require_agreement
from .names import name_of

# The initialiser's argument for each key of the mesh.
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
# For each key that lists stages: the initialiser's argument, and the group that the stages form.
_STAGES = {
    "embedding_stages": ("get_embedding_ranks", "embd"),
    "position_embedding_stages": ("get_position_embedding_ranks", "pos_embd"),
}


def written_keys(spec: _native.Spec) -> dict[str, Any]:
    """Returns the keys in ARGUMENTS that the spec sets explicitly, with their values."""
    mesh = _native.mesh_of(spec)
    return {key: value for key in ARGUMENTS if (value := getattr(mesh, key)) not in (None, [])}


class InitialiserCall:
    """One call of Megatron's initialiser.

    `arguments` holds those that the program gave, and the spec's values for the others. The
    constructor raises a SpecError if the program and the spec disagree.
    """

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
        """Records a group that the initialiser asks for, and returns its name if we know it.

        Every rank sees every group, including those that it is not in.
        """
        name = name_of(group_desc or "")
        alike = self._mesh.expert_optimizer_instances == self._mesh.optimizer_instances
        if name == "inter_expt_dist_opt" and alike:
            name = "inter_dist_opt"
        if name:
            self._first_members.setdefault(name, members)
        return name

    def complete(self, spec: _native.Spec, world_size: int) -> _native.Spec | None:
        """Returns the spec with this call's mesh, or None if no mesh can express the call.

        Call it once the initialiser has made its groups.
        """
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
                source = f"the list of stages from {argument}"
                require_agreement(spec, f"mesh.{key}", sorted(listed), source, stages)
        made = _native.with_mesh(spec, mesh)
        plan = _native.Plan(made, world_size)
        if written.dp:
            dp = len(plan.group_of("dp", 0) or [])
            require_agreement(spec, "mesh.dp", written.dp, "dp under Megatron's sizes", dp)
        if written.order:
            asked, mesh.order = mesh.order, written.order
            if _axes(_native.Plan(_native.with_mesh(spec, mesh), world_size)) != _axes(plan):
                source = "Megatron's order, whose only flag is --use-tp-pp-dp-mapping,"
                require_agreement(spec, "mesh.order", "-".join(mesh.order), source, "-".join(asked))
        return made

    def _stages_in(self, group: str) -> list[int]:
        pipeline = self._first_members.get("pp", [])
        members = self._first_members.get(group, [])
        return [stage for stage, rank in enumerate(pipeline) if rank in members]


def _axes(plan: _native.Plan) -> list[list[int] | None]:
    """Returns rank 0's group along each axis. If two plans agree on these, they agree on all."""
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
    """Returns the mesh for these arguments, with Megatron's defaults for None or missing ones."""
    asked = {key: arguments.get(name) for key, name in ARGUMENTS.items()}
    order = str(asked.pop("order") or "tp-cp-ep-dp-pp").lower()
    mesh = _native.MeshSpec()
    mesh.order = order.replace("gtp_remat", "gtp").split("-")
    mesh.hcp = list(asked.pop("hcp") or [])
    mesh.dynamic_cp = bool(asked.pop("dynamic_cp"))
    for expert, dense in [("etp", "tp"), ("expert_optimizer_instances", "optimizer_instances")]:
        asked[expert] = asked[expert] or asked[dense]
    if not mesh.dynamic_cp:
        asked["min_dynamic_cp"] = 1
    for key, size in asked.items():
        setattr(mesh, key, size or 1)
    return mesh
