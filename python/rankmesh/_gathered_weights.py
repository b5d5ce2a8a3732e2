"""Handles frameworks that store weights as shards and compute with copies gathered from those.

These are FSDP2 and Megatron's DistributedDataParallel. We find both through the hooks that they put
on each module whose weights they manage, which also works when we are given only part of a model.
"""

import sys
from collections.abc import Iterable
from typing import Any

from torch import Tensor
from torch.nn import Module

from . import _private
from ._modules import WeightsError

_MEGATRON_DDP = "megatron.core.distributed.distributed_data_parallel"


HOOK_TABLES = [_private.STATE_DICT_PRE_HOOKS.name, _private.FORWARD_PRE_HOOKS.name]


def managed_modules(modules: Iterable[Module]) -> list[Module]:
    """Returns those of the modules that `prepare_to_read` may have to act on."""
    first, second = HOOK_TABLES
    return [each for each in modules if each.__dict__.get(first) or each.__dict__.get(second)]


def _hook_owners(modules: Iterable[Module], hooks: str, defined_in: str) -> list[Any]:
    """Returns the objects whose methods created the modules' hooks.

    `hooks` names the modules' table of hooks. Only hooks from the Python module `defined_in` count.
    """
    owners = {}
    for module in modules:
        if registered := module.__dict__.get(hooks):
            for hook in list(registered.values()):
                if getattr(hook, "__module__", None) == defined_in:
                    owner = hook.__closure__[hook.__code__.co_freevars.index("self")].cell_contents
                    owners[id(owner)] = owner
    return list(owners.values())


def _fsdp_groups(modules: Iterable[Module]) -> list[Any]:
    """Finds FSDP2's parameter groups, by hooks that it adds before it first gathers anything."""
    return _hook_owners(modules, _private.STATE_DICT_PRE_HOOKS.name, _private.FSDP_GROUP.module)


def _places_of(parameter: Any) -> list[tuple[Module, str]]:
    info = _private.MODULE_INFO.of(parameter)
    shared = zip(info.shared_modules, info.shared_param_names, strict=True)
    return [(info.module, info.param_name), *shared]


def fsdp_shards(modules: Iterable[Module]) -> dict[tuple[int, str], Tensor]:
    """Returns the sharded parameters, keyed by their module's id and their name in it."""
    return {
        (id(module), name): _private.SHARDED_PARAM.of(parameter)
        for group in _fsdp_groups(modules)
        for parameter in group.fsdp_params
        for module, name in _places_of(parameter)
    }


def shards_by_gathered_copy(modules: Iterable[Module]) -> dict[int, Tensor]:
    """Returns the sharded parameters, keyed by the ids of their gathered copies."""
    return {
        id(gathered): _private.SHARDED_PARAM.of(parameter)
        for group in _fsdp_groups(modules)
        for parameter in group.fsdp_params
        if (gathered := getattr(parameter, _private.UNSHARDED_PARAM.name, None)) is not None
    }


def prepare_to_read(modules: list[Module], *, is_planning: bool = False) -> None:
    """Makes the modules' parameters the values that they compute with, or raises WeightsError.

    Planning reads no values, so it does not mind that Megatron has yet to gather them.
    """
    _drop_gathered_copies(modules)
    # Megatron's hooks exist only once it has been imported, and looking for them takes time.
    if not is_planning and _MEGATRON_DDP in sys.modules:
        _refuse_unfinished_gathers(modules)


def _drop_gathered_copies(modules: Iterable[Module]) -> None:
    """Reshards FSDP2's parameters, as `state_dict` does, so the next forward gathers them again."""
    for group in _fsdp_groups(modules):
        group.wait_for_unshard()  # A prefetch that is under way carries the old values.
        group.reshard()
        if not group.is_sharded:
            raise WeightsError("FSDP is in the middle of a forward pass; wait until that has ended")
        for parameter in group.fsdp_params:
            gathered_from = _private.SHARDED_PARAM_DATA.of(parameter).data_ptr()
            for module, name in _places_of(parameter):
                dtensor = _private.PARAMETERS.of(module).get(name)
                shown = getattr(dtensor, _private.LOCAL_TENSOR.name, None)
                if shown is None or (shown.data_ptr() != gathered_from and shown.numel() > 0):
                    raise WeightsError(
                        f'the "{name}" of a {type(module).__name__} was replaced without FSDP\'s '
                        "knowledge, so the model still computes with the old one; replace it with "
                        "load_state_dict(assign=True)"
                    )


def _refuse_unfinished_gathers(modules: Iterable[Module]) -> None:
    """Raises if Megatron's weights are partly old, as they can be with `overlap_param_gather`.

    They stay so until the next forward gathers them. We must not start that gather ourselves: if
    the optimizer's step were still to come, the next forward would assume that its gather was
    already done.
    """
    for ddp in _hook_owners(modules, _private.FORWARD_PRE_HOOKS.name, _MEGATRON_DDP):
        for buckets in [*ddp.bucket_groups, *ddp.expert_parallel_bucket_groups]:
            has_started = _private.GATHER_DISPATCHED.of(buckets)
            if not has_started or _private.GATHER_HANDLE.of(buckets) is not None:
                raise WeightsError(
                    "Megatron has yet to gather the weights of the optimizer's last step; call "
                    "start_param_sync(force_sync=True) on its DistributedDataParallel first"
                )
