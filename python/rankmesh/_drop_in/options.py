"""Combines a group's timeout and NCCL options from the spec with those from the program."""

from datetime import timedelta
from typing import Any, cast

import torch
import torch.distributed as dist

from .. import _native, _private
from ..errors import ArgumentError
from .agreement import require_agreement

# The spec's key for each field of torch's NCCLConfig. Most have the same name in both.
_CTA_KEYS = ("min_ctas", "max_ctas", "nvls_ctas", "cta_policy", "cga_cluster_size")
_NETWORK_KEYS = ("net_name", "traffic_class")
_CONFIG_KEYS = {key: key for key in _CTA_KEYS + _NETWORK_KEYS} | {"collnet_enable": "sharp"}
_NCCL_UNDEFINED = -(2**31)


def options_for(
    spec: _native.Spec,
    name: str,
    timeout: timedelta | None,
    backend: str | None,
    pg_options: object,
) -> _native.GroupOptions:
    """Returns the options for the group `name`. Conflicting NCCL options raise a SpecError.

    A timeout in the spec overrides the program's, because programs pass one even if the user set
    none.
    """
    options = _native.written_options(spec, name)
    if options.timeout is None:
        default = _private.GET_DEFAULT_TIMEOUT(dist.Backend(backend or "gloo"))
        options.timeout = min(timeout or default, _native.LONGEST_TIMEOUT)
    for key, value in _nccl_options(pg_options).items():
        if (written := getattr(options.nccl, key)) is not None:
            path = f"groups.{name}.nccl.{key}"
            require_agreement(spec, path, written, f"the program's {key}", value)
        setattr(options.nccl, key, value)
    return options


def pass_on_other_options(pg_options: Any, group: dist.ProcessGroup) -> None:
    """Applies to an NCCL group those of the program's options that have no key in the spec."""
    if not hasattr(pg_options, "config") or group.name() != "nccl":
        return
    own = _private.GET_BACKEND.of(group)(torch.device("cuda")).options
    if getattr(pg_options, "enable_reconfigure", False):
        raise ArgumentError("rankmesh does not support enable_reconfigure; use regroup() instead")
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
    """Returns the NCCL options that the program has set, under the spec's keys."""
    config = getattr(pg_options, "config", None)
    found = {key: getattr(config, name, None) for name, key in _CONFIG_KEYS.items()}
    found["is_high_priority_stream"] = getattr(pg_options, "is_high_priority_stream", None) or None
    return {key: value for key, value in found.items() if value not in (None, _NCCL_UNDEFINED)}
