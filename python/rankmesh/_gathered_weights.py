"""Frameworks that keep weights in shards, and compute with copies that they gather from those.

FSDP2 and Megatron's DistributedDataParallel are both found through the hooks that they put on each
module whose weights they manage. So they are found from a part of a model too.
"""

from collections.abc import Iterable
from typing import Any

from torch import Tensor
from torch.nn import Module

from ._modules import WeightsError

_FSDP = "torch.distributed.fsdp._fully_shard._fsdp_param_group"
_MEGATRON_DDP = "megatron.core.distributed.distributed_data_parallel"


def _hook_owners(modules: Iterable[Module], hooks: str, defined_in: str) -> list[Any]:
    """Each `self` that made one of the modules' hooks, in a method of that Python module."""
    owners = {}
    for module in modules:
        if registered := module.__dict__.get(hooks):
            for hook in list(registered.values()):
                if getattr(hook, "__module__", None) == defined_in:
                    owner = hook.__closure__[hook.__code__.co_freevars.index("self")].cell_contents
                    owners[id(owner)] = owner
    return list(owners.values())


def _fsdp_groups(modules: Iterable[Module]) -> list[Any]:
    """FSDP2 registers these hooks before it first gathers anything."""
    return _hook_owners(modules, "_state_dict_pre_hooks", _FSDP)


def _places_of(parameter: Any) -> list[tuple[Module, str]]:
    info = parameter._module_info
    shared = zip(info.shared_modules, info.shared_param_names, strict=True)
    return [(info.module, info.param_name), *shared]


def fsdp_shards(modules: Iterable[Module]) -> dict[tuple[int, str], Tensor]:
    """The sharded parameters, by the id of their module and their name in it."""
    return {
        (id(module), name): parameter.sharded_param
        for group in _fsdp_groups(modules)
        for parameter in group.fsdp_params
        for module, name in _places_of(parameter)
    }


def shards_by_gathered_copy(modules: Iterable[Module]) -> dict[int, Tensor]:
    """The sharded parameters, by the ids of the gathered parameters that stand in for them."""
    return {
        id(parameter._unsharded_param): parameter.sharded_param
        for group in _fsdp_groups(modules)
        for parameter in group.fsdp_params
        if hasattr(parameter, "_unsharded_param")
    }


def drop_gathered_copies(modules: Iterable[Module]) -> None:
    """Reshards FSDP2's parameters, as `state_dict` does, so the next forward gathers them anew.

    Raises WeightsError if the modules would still not compute with the parameters that they show.
    """
    for group in _fsdp_groups(modules):
        group.wait_for_unshard()  # A prefetch that is under way carries the old values.
        group.reshard()
        if not group.is_sharded:
            raise WeightsError("FSDP is in the middle of a forward pass; wait until that has ended")
        for parameter in group.fsdp_params:
            gathered_from = parameter._sharded_param_data.data_ptr()
            for module, name in _places_of(parameter):
                shown = getattr(module._parameters.get(name), "_local_tensor", None)
                if shown is None or (shown.data_ptr() != gathered_from and shown.numel() > 0):
                    raise WeightsError(
                        f'the "{name}" of a {type(module).__name__} was replaced without FSDP\'s '
                        "knowledge, so the model still computes with the old one; use "
                        "load_state_dict(assign=True)"
                    )


def refuse_unfinished_gathers(modules: Iterable[Module]) -> None:
    """With `overlap_param_gather`, Megatron's weights are partly old until the next forward.

    It is not for us to start that gather: if the optimizer's step were still to come, the next
    forward would take the gather for done.
    """
    for ddp in _hook_owners(modules, "_forward_pre_hooks", _MEGATRON_DDP):
        for buckets in [*ddp.bucket_groups, *ddp.expert_parallel_bucket_groups]:
            if not buckets.param_gather_dispatched or buckets.param_gather_handle is not None:
                raise WeightsError(
                    "Megatron has yet to gather the weights of the optimizer's last step; call "
                    "start_param_sync(force_sync=True) on its DistributedDataParallel first"
                )
