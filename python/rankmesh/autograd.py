"""Collectives that autograd differentiates. Every member runs the backward pass too.

A "region" is where the members compute on shards. Outside it they all hold the same values.
"""

from torch import Tensor

from . import _native
from ._group import Group


def copy_to_region(group: Group, tensor: Tensor) -> Tensor:
    """Forward, nothing. Backward, an all-reduce."""
    return _native.copy_to_region(group._native, tensor)


def reduce_from_region(group: Group, tensor: Tensor) -> Tensor:
    """Forward, an all-reduce. Backward, nothing."""
    return _native.reduce_from_region(group._native, tensor)


def scatter_to_region(group: Group, tensor: Tensor, dim: int) -> Tensor:
    """Forward, keeps this member's share of `dim`. Backward, an all-gather."""
    return _native.scatter_to_region(group._native, tensor, dim)


def gather_from_region(group: Group, tensor: Tensor, dim: int) -> Tensor:
    """Forward, an all-gather. Backward, keeps this member's share."""
    return _native.gather_from_region(group._native, tensor, dim)


def all_gather(group: Group, tensor: Tensor, dim: int) -> Tensor:
    """For a result that each member uses differently. Backward, a reduce-scatter."""
    return _native.all_gather(group._native, tensor, dim)


def reduce_scatter(group: Group, tensor: Tensor, dim: int) -> Tensor:
    """Backward, an all-gather."""
    return _native.reduce_scatter(group._native, tensor, dim)


def all_to_all(group: Group, tensor: Tensor, scatter_dim: int, gather_dim: int) -> Tensor:
    """Makes a tensor that is sharded along `gather_dim` one sharded along `scatter_dim`."""
    return _native.all_to_all(group._native, tensor, scatter_dim, gather_dim)


def ring_shift(group: Group, tensor: Tensor, shift: int = 1) -> Tensor:
    """Backward, the opposite shift."""
    return _native.ring_shift(group._native, tensor, shift)
