"""Collectives that autograd can differentiate. Every member must run the backward pass too.

As in Megatron, a "region" is a part of the model in which each member computes on its own shard.
Outside a region, all members hold the same values.
"""

from torch import Tensor

from . import _native
from ._group import Group


def copy_to_region(group: Group, tensor: Tensor) -> Tensor:
    """Returns the tensor unchanged. The backward pass all-reduces the gradient."""
    return _native.copy_to_region(group._native, tensor)


def reduce_from_region(group: Group, tensor: Tensor) -> Tensor:
    """All-reduces the tensor. The backward pass leaves the gradient unchanged."""
    return _native.reduce_from_region(group._native, tensor)


def scatter_to_region(group: Group, tensor: Tensor, dim: int) -> Tensor:
    """Keeps this member's share along `dim`. The backward pass all-gathers the gradient."""
    return _native.scatter_to_region(group._native, tensor, dim)


def gather_from_region(group: Group, tensor: Tensor, dim: int) -> Tensor:
    """All-gathers along `dim`. The backward pass keeps this member's share of the gradient."""
    return _native.gather_from_region(group._native, tensor, dim)


def all_gather(group: Group, tensor: Tensor, dim: int) -> Tensor:
    """All-gathers along `dim`. The backward pass reduce-scatters the gradient.

    Use this instead of `gather_from_region` if each member uses the result differently.
    """
    return _native.all_gather(group._native, tensor, dim)


def reduce_scatter(group: Group, tensor: Tensor, dim: int) -> Tensor:
    """Reduce-scatters along `dim`. The backward pass all-gathers the gradient."""
    return _native.reduce_scatter(group._native, tensor, dim)


def all_to_all(group: Group, tensor: Tensor, scatter_dim: int, gather_dim: int) -> Tensor:
    """Turns a tensor that is sharded along `gather_dim` into one sharded along `scatter_dim`."""
    return _native.all_to_all(group._native, tensor, scatter_dim, gather_dim)


def ring_shift(group: Group, tensor: Tensor, shift: int = 1) -> Tensor:
    """Works as `Group.ring_shift`. The backward pass shifts the gradient the opposite way."""
    return _native.ring_shift(group._native, tensor, shift)
