"""Reads the `ranks` argument of torch's `new_group`, for the functions that take its place."""

import operator
from collections.abc import Iterable

from .errors import ArgumentError


def members_of(ranks: Iterable[int] | None, world_size: int, *, sort: bool) -> list[int]:
    """Returns the group's members. Like torch, it raises a ValueError for ranks that cannot be."""
    world = range(world_size)
    members = list(world if ranks is None else map(operator.index, ranks))
    if len(set(members)) < len(members) or not all(rank in world for rank in members):
        raise ArgumentError(
            f"new_group({members}): each rank must be from 0 to {world[-1]}, with no repeats"
        )
    return sorted(members) if sort else members
