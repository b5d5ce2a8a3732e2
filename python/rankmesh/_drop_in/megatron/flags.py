"""Uses the spec's values as the defaults of Megatron's command-line flags."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from ... import _native
from ..agreement import backend_of, require_agreement
from .initialiser import ARGUMENTS, written_keys

# The keys whose flag is named like the initialiser's argument. The rest have other flags, or none.
_SAME_AS_ARGUMENT = ARGUMENTS.keys() - {"vpp", "gtp", "egtp", "order"}
_OTHER_WAYS_TO_VIRTUAL_STAGES = (
    "num_layers_per_virtual_pipeline_stage",
    "pipeline_model_parallel_layout",
    "hybrid_layer_pattern",
)

# For each flag, by its name in argparse: the spec's key, and the value that it gives the flag.
Flags = dict[str, tuple[str, object]]


def parse_flags(
    spec: _native.Spec,
    parse_args: Callable[..., Namespace],
    extra_args_provider: Callable[[ArgumentParser], ArgumentParser] | None = None,
    **options: Any,
) -> Namespace:
    """Runs Megatron's `parse_args` with the spec's values as the defaults.

    Any such flag that ends up with another value contradicts the spec, and raises a SpecError.
    """
    flags = _plain_flags(spec)

    def with_defaults(parser: ArgumentParser) -> ArgumentParser:
        parser = extra_args_provider(parser) if extra_args_provider else parser
        parser.set_defaults(**{name: value for name, (_, value) in flags.items()})
        return parser

    args = parse_args(extra_args_provider=with_defaults, **options)
    if getattr(args, "yaml_cfg", None):
        return args  # That file replaces the flags. We will still check the initialiser's call.
    for name, (path, value) in (flags | _dependent_flags(spec, args)).items():
        if getattr(args, name, None) is None:
            setattr(args, name, value)
        require_agreement(spec, path, value, "--" + name.replace("_", "-"), getattr(args, name))
    order = _native.mesh_of(spec).order
    if {"pp", "dp"} <= set(order) and order.index("pp") < order.index("dp"):
        args.use_tp_pp_dp_mapping = True
    return args


def _plain_flags(spec: _native.Spec) -> Flags:
    flags: Flags = {
        ARGUMENTS[key]: (f"mesh.{key}", value)
        for key, value in written_keys(spec).items()
        if key in _SAME_AS_ARGUMENT
    }
    path, backend = backend_of(spec)
    if backend:
        flags["distributed_backend"] = path, backend
    if timeout := _native.written_options(spec, "").timeout:
        minutes = timeout / timedelta(minutes=1)
        minutes = int(minutes) if minutes.is_integer() else minutes
        flags["distributed_timeout_minutes"] = "runtime.timeout", minutes
    return flags


def _dependent_flags(spec: _native.Spec, args: Namespace) -> Flags:
    """Returns the flags whose values depend on other flags as well as on the spec."""
    mesh = _native.mesh_of(spec)
    tp = args.tensor_model_parallel_size
    etp = args.expert_tensor_parallel_size or tp
    flags: Flags = {}
    if mesh.gtp:
        flags["tensor_parallel_num_weight_shards"] = "mesh.gtp", tp * mesh.gtp
    if mesh.egtp:
        flags["expert_tensor_parallel_num_weight_shards"] = "mesh.egtp", etp * mesh.egtp
    if mesh.vpp and not any(getattr(args, way, None) for way in _OTHER_WAYS_TO_VIRTUAL_STAGES):
        flags["num_virtual_stages_per_pipeline_rank"] = "mesh.vpp", mesh.vpp
    return flags
