"""A group's timeout and NCCL options, from the spec and from the program."""

from datetime import timedelta
from typing import Any, cast

import torch
import torch.distributed as dist

from .. import _native
from ..errors import ArgumentError
from ._agreement import require_agreement

# The spec's keys, by their names in torch's NCCLConfig.
_CONFIG_KEYS = {
    "min_ctas": "min_ctas",
    "max_ctas": "max_ctas",
    "cga_cluster_size": "cga_cluster_size",
    "net_name": "net_name",
    "cta_policy": "cta_policy",
    "nvls_ctas": "nvls_ctas",
    "traffic_class": "traffic_class",
    "collnet_enable": "sharp",
}
_NCCL_UNDEFINED = -(2**31)


def options_for(
    spec: _native.Spec,
    name: str,
    timeout: timedelta | None,
    backend: str | None,
    pg_options: object,
) -> _native.GroupOptions:
    """A timeout in the spec comes first, since programs pass one whether asked to or not."""
    options = _native.written_options(spec, name)
    if options.timeout is None:
        default = dist.distributed_c10d._get_default_timeout(dist.Backend(backend or "gloo"))
        options.timeout = min(timeout or default, _native.LONGEST_TIMEOUT)
    for key, value in _nccl_options(pg_options).items():
        if (written := getattr(options.nccl, key)) is not None:
            require_agreement(
                spec, f"groups.{name}.nccl.{key}", written, f"Megatron's {key}", value
            )
        setattr(options.nccl, key, value)
    return options


def pass_on_other_options(pg_options: Any, group: dist.ProcessGroup) -> None:
    """Gives a group on NCCL those of the program's options for which the spec has no key."""
    if not hasattr(pg_options, "config") or group.name() != "nccl":
        return
    own = cast(Any, group)._get_backend(torch.device("cuda")).options
    if getattr(pg_options, "enable_reconfigure", False):
        raise ArgumentError("rankmesh's groups have no enable_reconfigure; use regroup() instead")
    for name, member in vars(type(own.config)).items():
        is_option = isinstance(member, property) and member.fset is not None
        value = getattr(pg_options.config, name) if is_option else None
        if name not in _CONFIG_KEYS and value not in (None, _NCCL_UNDEFINED):
            setattr(own.config, name, value)
    if getattr(pg_options, "encryption_psk", None) is not None:
        own.encryption_psk = pg_options.encryption_psk
    if getattr(pg_options, "use_pg_for_symm_mem_rendezvous", False):
        cast(Any, group).use_pg_for_symm_mem_rendezvous = True


def _nccl_options(pg_options: Any) -> dict[str, object]:
    """Those that are set."""
    config = getattr(pg_options, "config", None)
    found = {key: getattr(config, name, None) for name, key in _CONFIG_KEYS.items()}
    found["is_high_priority_stream"] = getattr(pg_options, "is_high_priority_stream", None) or None
    return {key: value for key, value in found.items() if value not in (None, _NCCL_UNDEFINED)}
