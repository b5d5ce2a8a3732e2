"""Collectives that autograd can differentiate. Every member must run the backward pass too.

As in Megatron, a "region" is a part of the model in which each member computes on its own shard.
Outside a region, all members hold the same values.

In a test, the group may also be a `unittest.mock.Mock`, whose methods both passes then call.
"""

from torch import Tensor

from . import _mock_autograd as _mock
from . import _native
from ._group import Group


def copy_to_region(group: Group, tensor: Tensor) -> Tensor:
    """Returns the tensor unchanged. The backward pass all-reduces the gradient."""
    if type(group) is Group:
        return _native.copy_to_region(group._native, tensor)
    return _mock.differentiable(tensor, _mock.unchanged, _mock.summed(group))


def reduce_from_region(group: Group, tensor: Tensor) -> Tensor:
    """All-reduces the tensor. The backward pass leaves the gradient unchanged."""
    if type(group) is Group:
        return _native.reduce_from_region(group._native, tensor)
    return _mock.differentiable(tensor, _mock.summed(group), _mock.unchanged)


def scatter_to_region(group: Group, tensor: Tensor, dim: int) -> Tensor:
    """Keeps this member's share along `dim`. The backward pass all-gathers the gradient."""
    if type(group) is Group:
        return _native.scatter_to_region(group._native, tensor, dim)
    return _mock.differentiable(tensor, _mock.own_share(group, dim), _mock.gathered(group, dim))


def gather_from_region(group: Group, tensor: Tensor, dim: int) -> Tensor:
    """All-gathers along `dim`. The backward pass keeps this member's share of the gradient."""
    if type(group) is Group:
        return _native.gather_from_region(group._native, tensor, dim)
    return _mock.differentiable(tensor, _mock.gathered(group, dim), _mock.own_share(group, dim))


def all_gather(group: Group, tensor: Tensor, dim: int) -> Tensor:
    """All-gathers along `dim`. The backward pass reduce-scatters the gradient.

    Use this instead of `gather_from_region` if each member uses the result differently.
    """
    if type(group) is Group:
        return _native.all_gather(group._native, tensor, dim)
    return _mock.differentiable(tensor, _mock.gathered(group, dim), _mock.summed_share(group, dim))


def reduce_scatter(group: Group, tensor: Tensor, dim: int) -> Tensor:
    """Reduce-scatters along `dim`. The backward pass all-gathers the gradient."""
    if type(group) is Group:
        return _native.reduce_scatter(group._native, tensor, dim)
    return _mock.differentiable(tensor, _mock.summed_share(group, dim), _mock.gathered(group, dim))


def all_to_all(group: Group, tensor: Tensor, scatter_dim: int, gather_dim: int) -> Tensor:
    """Turns a tensor that is sharded along `gather_dim` into one sharded along `scatter_dim`."""
    if type(group) is Group:
        return _native.all_to_all(group._native, tensor, scatter_dim, gather_dim)
    return _mock.differentiable(
        tensor,
        _mock.resharded(group, scatter_dim, gather_dim),
        _mock.resharded(group, gather_dim, scatter_dim),
    )


def ring_shift(group: Group, tensor: Tensor, shift: int = 1) -> Tensor:
    """Works as `Group.ring_shift`. The backward pass shifts the gradient the opposite way."""
    if type(group) is Group:
        return _native.ring_shift(group._native, tensor, shift)
    return _mock.differentiable(tensor, _mock.shifted(group, shift), _mock.shifted(group, -shift))
