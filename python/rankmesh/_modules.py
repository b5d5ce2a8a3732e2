"""Lists the weights of a module, under the names that they have without wrappers such as DDP."""

import sys
from collections.abc import Container, Iterator
from typing import Any

from torch import Tensor
from torch.nn import DataParallel, Module
from torch.nn.parallel import DistributedDataParallel

from . import _private

# torch.compile and activation checkpointing keep the module that they wrap under these names.
_WRAPPED = frozenset([_private.COMPILED_MODULE.name, _private.CHECKPOINTED_MODULE.name])


class WeightsError(Exception):
    """This rank's weights cannot be used. It becomes a MismatchError on every rank."""


def is_a(value: object, module: str, kind: str) -> bool:
    """Works as isinstance(), but is False if the program has not imported `module`."""
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))


def as_modules(given: object) -> list[Module]:
    """Returns a module, or a list of them such as Megatron's model chunks, as a list.

    For anything else the list is empty.
    """
    each: Any = given if isinstance(given, list | tuple) else [given]
    return list(each) if all(isinstance(one, Module) for one in each) else []


def children_of(module: Module) -> list[tuple[str, Module | None]]:
    """Returns the direct children, even of a module that another thread is still constructing."""
    return list(module.__dict__.get(_private.CHILDREN.name, {}).items())


def tensors_of(module: Module) -> list[tuple[str, Tensor | None]]:
    """Returns the module's own parameters and buffers, without those of its children."""
    get = module.__dict__.get
    return [*get(_private.PARAMETERS.name, {}).items(), *get(_private.BUFFERS.name, {}).items()]


class ModuleTree:
    """A module and all the modules inside it, as they are at this moment.

    `named` lists each module after its parent, with the prefix of its weights' names. A wrapper and
    the module in it have the same prefix. `modules` is the same list without the prefixes.
    """

    def __init__(self, root: Module) -> None:
        self.named: list[tuple[str, Module]] = []
        self._add("", root, (id(root),))
        self.modules = [module for _, module in self.named]

    def _add(self, prefix: str, module: Module, path: tuple[int, ...]) -> None:
        """`path` has the ids of the module and its ancestors, so that a cycle ends the walk."""
        self.named.append((prefix, module))
        if not module.__dict__.get(_private.CHILDREN.name):
            return  # Most modules are leaves, and every run of a reshard walks them all.
        for name, child in children_of(module):
            if child is not None and id(child) not in path:
                is_wrapped = name in _WRAPPED or (name == "module" and _is_wrapper(module))
                self._add(prefix if is_wrapped else f"{prefix}{name}.", child, (*path, id(child)))

    def weights(self) -> Iterator[tuple[str, Any, bool]]:
        """Yields the name and value of each parameter and persistent buffer, and a flag.

        The flag is true if the value is the very tensor that the module holds. If a module has a
        `sharded_state_dict`, as Megatron's do, the values come from that. Extra state is left out.
        Raises WeightsError if the weights cannot be read.
        """
        described = None  # the prefix of the last module that had a sharded_state_dict
        default_save = _private.SAVE_TO_STATE_DICT.get()
        for prefix, module in self.named:
            if described is not None and prefix.startswith(described):
                continue
            kind = type(module)
            refuse_old_fsdp(_private.CHILDREN.of(module))
            if hasattr(kind, "sharded_state_dict") and not _is_wrapper(module):
                described = prefix
                yield from _without_extra_state(_sharded_state_dict(prefix, module))
            elif (save := getattr(kind, _private.SAVE_TO_STATE_DICT.name)) is not default_save:
                # Some modules, such as quantized ones, keep weights outside parameters and buffers.
                saved: dict[str, Any] = {}
                save(module, saved, prefix, keep_vars=True)
                yield from _without_extra_state(saved)
            elif _private.PARAMETERS.of(module) or _private.BUFFERS.of(module):
                not_saved = _private.NON_PERSISTENT_BUFFERS.of(module)
                for name, tensor in tensors_of(module):
                    if tensor is not None and name not in not_saved:
                        yield prefix + name, tensor, True

    def running_statistics(self) -> set[str]:
        """Names the buffers of batch normalization, which each replica fills from its own data."""
        return {
            prefix + name
            for prefix, module in self.named
            if module.__dict__.get("track_running_stats")
            for name in _private.BUFFERS.of(module)
        }

    def ddp_wrappers(self) -> list[tuple[str, DistributedDataParallel]]:
        return [(at, each) for at, each in self.named if isinstance(each, DistributedDataParallel)]


def _is_wrapper(module: Module) -> bool:
    return (
        isinstance(module, DistributedDataParallel | DataParallel)
        or is_a(module, _private.MEGATRON_WRAPPER.module, _private.MEGATRON_WRAPPER.name)
        or is_a(module, "megatron.core.transformer.module", "Float16Module")
    )


def refuse_old_fsdp(module_names: Container[str]) -> None:
    if _private.FSDP1_MODULE.name in module_names:
        raise WeightsError(
            "FullyShardedDataParallel keeps weights in flat buffers; use fully_shard instead"
        )


def is_extra_state(name: object) -> bool:
    return isinstance(name, str) and _private.EXTRA_STATE.name in name


def _without_extra_state(state: dict[str, Any]) -> list[tuple[str, Any, bool]]:
    return [(name, value, False) for name, value in state.items() if not is_extra_state(name)]


def _sharded_state_dict(prefix: str, module: Any) -> Any:
    options: dict[str, Any] = {"prefix": prefix} if prefix else {}
    # Otherwise Megatron reads parallel_state, which may be unset if the model has its own groups.
    for each in module.modules():
        if (group := getattr(getattr(each, "pg_collection", None), "dp_cp", None)) is not None:
            options["metadata"] = {"dp_cp_group": group}
            break
    try:
        return module.sharded_state_dict(**options)
    except Exception as error:
        raise WeightsError(
            f"{type(module).__name__}.sharded_state_dict raised {error!r}; "
            "instead of the module, pass a function that calls it with the arguments that it needs"
        ) from error
