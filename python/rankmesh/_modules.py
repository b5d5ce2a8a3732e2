"""The weights of a module, by the names that they have without wrappers such as DDP."""

import sys
from collections.abc import Container, Iterable, Iterator
from typing import Any, TypeAlias

from torch import Tensor
from torch.nn import DataParallel, Module
from torch.nn.parallel import DistributedDataParallel

# Each module after its parent, with the prefix of its weights' names. A wrapper and the module in
# it have the same prefix.
NamedModules: TypeAlias = list[tuple[str, Module]]

# Where torch.compile and activation checkpointing keep the module that they wrap.
_WRAPPED = frozenset(["_orig_mod", "_checkpoint_wrapped_module"])


class WeightsError(Exception):
    """Why this rank's weights cannot be used. It becomes a MismatchError on every rank."""


def is_a(value: object, module: str, kind: str) -> bool:
    """Without importing the module: if nobody has, the value is not of it."""
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))


def as_modules(given: object) -> list[Module]:
    """A module, or a list of them such as Megatron's model chunks. Anything else gives none."""
    each: Any = given if isinstance(given, list | tuple) else [given]
    return list(each) if all(isinstance(one, Module) for one in each) else []


def children_of(module: Module) -> list[tuple[str, Module | None]]:
    """It also takes a module that another thread is still constructing."""
    return list(module.__dict__.get("_modules", {}).items())


def tensors_of(module: Module) -> list[tuple[str, Tensor | None]]:
    """Its own parameters and buffers."""
    state = module.__dict__
    return [*state.get("_parameters", {}).items(), *state.get("_buffers", {}).items()]


def named_modules(root: Module) -> NamedModules:
    found: NamedModules = []
    _add_modules(found, "", root, ())
    return found


def _add_modules(found: NamedModules, prefix: str, module: Module, above: tuple[int, ...]) -> None:
    found.append((prefix, module))
    above = (*above, id(module))
    for name, child in children_of(module):
        if child is not None and id(child) not in above:
            is_wrapped = name in _WRAPPED or (name == "module" and _is_wrapper(module))
            _add_modules(found, prefix if is_wrapped else f"{prefix}{name}.", child, above)


def _is_wrapper(module: Module) -> bool:
    return (
        isinstance(module, DistributedDataParallel | DataParallel)
        or is_a(module, "megatron.core.distributed.data_parallel_base", "_BaseDataParallel")
        or is_a(module, "megatron.core.transformer.module", "Float16Module")
    )


def weights_of(modules: NamedModules) -> Iterator[tuple[str, Any, bool]]:
    """Parameters and persistent buffers, each with whether it is the module's own tensor itself.

    Where a module has a `sharded_state_dict`, as Megatron's do, they are its values. A module's
    extra state is no weight. Raises WeightsError if the weights cannot be read.
    """
    described = None  # the prefix of the last module that had a sharded_state_dict
    for prefix, module in modules:
        if described is not None and prefix.startswith(described):
            continue
        kind = type(module)
        refuse_old_fsdp(module._modules)
        if hasattr(kind, "sharded_state_dict") and not _is_wrapper(module):
            described = prefix
            yield from _other_than_extra_state(_sharded_state_dict(prefix, module).items())
        elif kind._save_to_state_dict is not Module._save_to_state_dict:
            # Quantized modules, for one, keep their weights in neither parameters nor buffers.
            saved: dict[str, Any] = {}
            module._save_to_state_dict(saved, prefix, keep_vars=True)
            yield from _other_than_extra_state(saved.items())
        elif module._parameters or module._buffers:
            for name, tensor in tensors_of(module):
                if tensor is not None and name not in module._non_persistent_buffers_set:
                    yield prefix + name, tensor, True


def refuse_old_fsdp(module_names: Container[str]) -> None:
    if "_fsdp_wrapped_module" in module_names:
        raise WeightsError(
            "FullyShardedDataParallel keeps its weights in flat buffers; use fully_shard"
        )


def _other_than_extra_state(items: Iterable[tuple[str, Any]]) -> list[tuple[str, Any, bool]]:
    return [(name, value, False) for name, value in items if "_extra_state" not in name]


def _sharded_state_dict(prefix: str, module: Any) -> Any:
    options: dict[str, Any] = {"prefix": prefix} if prefix else {}
    # Without this, Megatron asks its global state, which a model with groups of its own may lack.
    for each in module.modules():
        if (group := getattr(getattr(each, "pg_collection", None), "dp_cp", None)) is not None:
            options["metadata"] = {"dp_cp_group": group}
            break
    try:
        return module.sharded_state_dict(**options)
    except Exception as error:
        raise WeightsError(
            f"{type(module).__name__}.sharded_state_dict raised {error!r}; "
            "give a function that calls it with the arguments that it needs"
        ) from error


def running_statistics(modules: NamedModules) -> set[str]:
    """The buffers of batch normalization, which each replica computes from its own data."""
    return {
        prefix + name
        for prefix, module in modules
        if module._buffers and module.__dict__.get("track_running_stats")
        for name in module._buffers
    }


def under_ddp(modules: NamedModules) -> Iterator[tuple[str, DistributedDataParallel]]:
    return ((prefix, each) for prefix, each in modules if isinstance(each, DistributedDataParallel))
