"""Works out which boxes of a DTensor this rank holds. A box is a range along each dimension."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import _private


class LocalBox(NamedTuple):
    offset: list[int]  # where the box starts in the whole tensor
    within: tuple[slice, ...] | None  # its place in the local tensor; None if it is all of it


class LocalPart(NamedTuple):
    shape: tuple[int, ...]
    boxes: list[LocalBox]  # empty if this rank is outside the mesh


def local_part(spec: Any) -> LocalPart:
    """Returns this rank's part of a DTensorSpec.

    Raises ValueError if the local values are not simply a part of the whole tensor's values.
    """
    for placement in spec.placements:
        if placement.is_partial():
            raise ValueError(
                f"the DTensor is {placement!r}, so no rank holds its values; redistribute it first"
            )
        if type(placement).__name__ not in ("Replicate", "Shard", _private.STRIDED_SHARD.name):
            raise ValueError(f"rankmesh does not know the placement {placement!r}; pass Shards")
    coordinate = spec.mesh.get_coordinate()
    if coordinate is None:
        return LocalPart((), [])

    # For each dimension, the ranges of indices that this rank holds, in their local order.
    runs = [[range(size)] for size in spec.shape]
    for axis in _sharding_order(spec):
        placement, count, own = spec.placements[axis], spec.mesh.shape[axis], coordinate[axis]
        # Over tensor parallelism, FSDP2 takes a share of each chunk that the later placement makes.
        outer = int(getattr(placement, "split_factor", 1))
        chunks = [_chunk(runs[placement.dim], outer, i) for i in range(outer)]
        runs[placement.dim] = [run for each in chunks for run in _chunk(each, count, own)]

    shape = tuple(sum(map(len, each)) for each in runs)
    if all(len(each) == 1 for each in runs) or 0 in shape:
        return LocalPart(shape, [LocalBox([each[0].start if each else 0 for each in runs], None)])
    boxes = [
        LocalBox(
            [run.start for run, _ in sides], tuple(slice(at, at + len(run)) for run, at in sides)
        )
        for sides in itertools.product(*map(_with_positions, runs))
    ]
    return LocalPart(shape, boxes)


def _sharding_order(spec: Any) -> list[int]:
    """Returns the mesh dimensions that shard the tensor, in the order in which they apply."""
    orders = [list(entry.mesh_dims) for entry in _private.SHARD_ORDER.of(spec) or ()]
    if all(order == sorted(order) for order in orders):
        return [axis for axis, each in enumerate(spec.placements) if not each.is_replicate()]
    if any(hasattr(placement, "split_factor") for placement in spec.placements):
        raise ValueError(
            "the DTensor has both a strided placement and a shard order; redistribute it first"
        )
    return [axis for order in orders for axis in order]


def _with_positions(runs: Sequence[range]) -> list[tuple[range, int]]:
    return list(zip(runs, itertools.accumulate(map(len, runs), initial=0), strict=False))


def _chunk(runs: Sequence[range], count: int, which: int) -> list[range]:
    """Joins the ranges, splits them into `count` as torch.chunk would, and returns one chunk."""
    length = -(-sum(map(len, runs)) // count)
    begin, end = which * length, (which + 1) * length
    parts = (run[max(begin - at, 0) : max(end - at, 0)] for run, at in _with_positions(runs))
    return [part for part in parts if part]
