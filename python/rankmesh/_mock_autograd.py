"""The functions of rankmesh.autograd for an object that only acts as a group, such as a Mock.

They call the object's methods, in the forward and in the backward pass, just as the functions in
comm/autograd.cc call those of a real group.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ._fake_rank import FakeRank
from .errors import ArgumentError

Map = Callable[[Tensor], Tensor]


class _LinearMap(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Tensor, forward: Map, adjoint: Map) -> Tensor:
        context.maps = (adjoint, forward)
        return forward(tensor)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return differentiable(gradient, *context.maps), None, None


def differentiable(tensor: Tensor, forward: Map, adjoint: Map) -> Tensor:
    """Returns `forward(tensor)`. The backward pass applies `adjoint` to the gradient."""
    result: Tensor = _LinearMap.apply(tensor, forward, adjoint)
    return result


def unchanged(tensor: Tensor) -> Tensor:
    return tensor.view_as(tensor)


def summed(group: Any) -> Map:
    def run(tensor: Tensor) -> Tensor:
        total = tensor.clone(memory_format=torch.contiguous_format)
        group.all_reduce(total)
        return total

    return run


def own_share(group: Any, dim: int) -> Map:
    return lambda tensor: _shares(group, tensor, dim)[_number(group, "rank")].clone()


def gathered(group: Any, dim: int) -> Map:
    return functools.partial(_call, group, "all_gather", dim=dim)


def summed_share(group: Any, dim: int) -> Map:
    return functools.partial(_call, group, "reduce_scatter", dim=dim)


def resharded(group: Any, scatter_dim: int, gather_dim: int) -> Map:
    def run(tensor: Tensor) -> Tensor:
        shares = torch.stack(_shares(group, tensor, scatter_dim))
        return torch.cat(_call(group, "all_to_all", shares).unbind(), gather_dim)

    return run


def shifted(group: Any, shift: int) -> Map:
    return functools.partial(_call, group, "ring_shift", shift=shift)


def _call(group: Any, operation: str, tensor: Tensor, **options: int) -> Tensor:
    """Returns the method's result. If none was set, it returns that of a fake rank."""
    result = getattr(group, operation)(tensor, **options)
    if not isinstance(result, Tensor):
        fake = FakeRank({"world_size": _number(group, "size")}, _number(group, "rank"))
        result = getattr(fake.groups().world, operation)(tensor, **options)
    # A mock may return the same tensor every time, and autograd would write its history into that.
    return Tensor.detach(result)


def _shares(group: Any, tensor: Tensor, dim: int) -> tuple[Tensor, ...]:
    size = _number(group, "size")
    if tensor.size(dim) % size:
        raise ArgumentError(
            f"dimension {dim} of a tensor of shape {list(tensor.shape)} does not split into equal "
            f"shares for {size} members"
        )
    return tensor.tensor_split(size, dim)


def _number(group: Any, method: str) -> int:
    number = getattr(group, method)()
    if not isinstance(number, int):
        raise ArgumentError(
            f"the group's {method}() must return an int, not {number!r}; on a Mock, set "
            f"`{method}.return_value`"
        )
    return number
