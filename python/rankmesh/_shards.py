"""From what frameworks call a part of a tensor to boxes."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import index, itemgetter
from typing import Any, NamedTuple, TypeAlias

from torch import Tensor
from torch.nn import Module

Shards: TypeAlias = Mapping[str, Any] | Callable[[], Mapping[str, Any]]


@dataclass(frozen=True, eq=False)
class Shard:
    """A tensor, and the box that it fills in a larger one. It may have any strides.

    If it has fewer dimensions than `global_shape`, it is one entry of the leading ones. A `padded`
    target's `global_shape` may differ from its sources', and what lies beyond them is zeroed.
    """

    tensor: Tensor
    global_shape: Sequence[int]
    offset: Sequence[int]
    padded: bool = False


class _Unusable(Exception):
    """Why a value is no shard."""


class _Native(NamedTuple):
    name: str
    tensor: Tensor
    global_shape: Sequence[int]
    offset: Sequence[int]
    padded: bool
    is_alias: bool


def read(
    sources: Shards, targets: Shards
) -> tuple[list[_Native], list[_Native], list[tuple[str, str]]]:
    """The shards as they are now, and by name why other values are none.

    It raises nothing of its own, since the other members must be told too.
    """
    unusable: list[tuple[str, str]] = []

    def shards_of(given: Shards, role: str) -> list[_Native]:
        is_module = isinstance(given, Module)
        values = given() if callable(given) and not is_module else given
        if not isinstance(values, Mapping):
            hint = "; give its state_dict" if is_module else ""
            unusable.append(("", f"the {role}s are a {type(values).__name__}, not a dict{hint}"))
            return []
        is_state_dict = hasattr(values, "_metadata")
        found = []
        for key, value in values.items():
            try:
                if not isinstance(key, str):
                    raise _Unusable(f"a name must be a str, not {type(key).__name__}")
                is_alias = is_state_dict and isinstance(value, Tensor) and not value.requires_grad
                found += [
                    _Native(
                        name, each.tensor, each.global_shape, each.offset, each.padded, is_alias
                    )
                    for name, each in _named_shards(key, value, role)
                ]
            except _Unusable as why:
                unusable.append((str(key), str(why)))
        return sorted(found, key=itemgetter(0))

    return shards_of(sources, "source"), shards_of(targets, "target"), unusable


def _is_a(value: object, module: str, kind: str) -> bool:
    """Without importing the module: if nobody has, the value is not of it."""
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))


def _named_shards(name: str, value: Any, role: str) -> Iterator[tuple[str, Shard]]:
    if isinstance(value, list | tuple):
        for each in value:
            yield from _named_shards(name, each, role)
    elif _is_a(value, "torch.distributed.tensor", "DTensor"):
        yield from ((name, shard) for shard in _shards_of_dtensor(value))
    elif isinstance(value, Tensor):
        yield name, Shard(value, value.shape, (0,) * value.dim())
    elif isinstance(value, Shard):
        yield name, _checked(value)
    elif _is_a(value, _MEGATRON, "ShardedBase"):
        yield from _shards_of_megatron(value, role)
    else:
        raise _Unusable(f"the {role} is a {type(value).__name__}, not a tensor or a Shard")


def _checked(shard: Shard) -> Shard:
    if not isinstance(shard.tensor, Tensor):
        raise _Unusable(f"the Shard's tensor is a {type(shard.tensor).__name__}")
    try:
        shape, offset = (tuple(map(index, each)) for each in (shard.global_shape, shard.offset))
    except TypeError:
        raise _Unusable("a Shard's global_shape and offset are lists of whole numbers") from None
    if any(abs(number) >> 63 for number in shape + offset):
        raise _Unusable("the Shard's global_shape or offset is past 2^63")
    return Shard(shard.tensor, shape, offset, bool(shard.padded))


_MEGATRON = "megatron.core.dist_checkpointing.mapping"


def _shards_of_megatron(value: Any, role: str) -> Iterator[tuple[str, Shard]]:
    """They go by their own keys: a dictionary's are numbered within one pipeline stage."""
    if _is_a(value, _MEGATRON, "ShardedTensor"):
        if value.flattened_range is not None:
            raise _Unusable("it is a flat range of a shard, which is no box")
        shard = Shard(
            value.data, value.global_shape, value.global_offset, value.allow_shape_mismatch
        )
        yield value.key, _checked(shard)
    elif _is_a(value, _MEGATRON, "ShardedTensorFactory"):
        for part in sys.modules["megatron.core.dist_checkpointing.dict_utils"].nested_values(
            value.build()
        ):
            for name, shard in _shards_of_megatron(part, role):
                if (
                    role == "target"
                    and shard.tensor.untyped_storage() is not value.data.untyped_storage()
                ):
                    raise _Unusable("its factory makes copies, so filling them would not fill it")
                yield name, shard
    elif value.data is not None and not (
        isinstance(value.data, Tensor) and value.data.numel() == 0
    ):
        raise _Unusable(
            "it is an object, and only tensors move; leave it out, and send it yourself"
        )


def _shards_of_dtensor(value: Any) -> Iterator[Shard]:
    for placement in value.placements:
        if placement.is_partial():
            raise _Unusable(
                f"the DTensor is {placement!r}, so no rank holds its values; redistribute it first"
            )
    coordinate = value.device_mesh.get_coordinate()
    if coordinate is None:
        return
    local = value._local_tensor
    if _is_a(local, "torch.distributed._functional_collectives", "AsyncCollectiveTensor"):
        local = local.wait()
    shape = value.shape
    runs = _runs_of(shape, value.placements, value.device_mesh.shape, tuple(coordinate))
    expected = [sum(map(len, each)) for each in runs]
    if 0 in expected and local.numel() == 0:
        yield Shard(local.view(expected), shape, [0] * len(shape))
        return
    if list(local.shape) != expected:
        raise _Unusable(
            f"the DTensor's local shape is {list(local.shape)}, but its placements give {expected}"
        )
    parts = [(local, ())]
    for dim, of_dim in enumerate(runs):
        lengths = [len(run) for run in of_dim]
        parts = [
            (piece, (*offset, run.start))
            for part, offset in parts
            for piece, run in zip(
                part.split(lengths, dim) if len(of_dim) > 1 else [part], of_dim, strict=True
            )
        ]
    yield from (Shard(part, shape, offset) for part, offset in parts)


@functools.lru_cache(maxsize=4096)
def _runs_of(
    shape: Sequence[int], placements: Sequence[Any], mesh: Sequence[int], coordinate: Sequence[int]
) -> list[list[range]]:
    """For each dimension, the indices that a rank has, in the order in which it has them."""
    runs = [[range(size)] for size in shape]
    for placement, count, own in zip(placements, mesh, coordinate, strict=True):
        if placement.is_replicate():
            continue
        if type(placement).__name__ not in ("Shard", "_StridedShard"):
            raise _Unusable(f"the DTensor's placement {placement!r} is unknown here; give Shards")
        # FSDP2 over tensor parallelism takes its share of each of the later placement's chunks.
        outer = int(getattr(placement, "split_factor", 1))
        chunks = (_chunk(_chunk(runs[placement.dim], outer, i), count, own) for i in range(outer))
        runs[placement.dim] = list(itertools.chain.from_iterable(chunks))
    return runs


def _chunk(runs: list[range], count: int, which: int) -> list[range]:
    """As torch.chunk cuts them, were they one list."""
    length = -(-sum(map(len, runs)) // count)
    begin, end = which * length, (which + 1) * length
    starts = itertools.accumulate(map(len, runs), initial=0)
    parts = (
        run[max(begin - at, 0) : max(end - at, 0)] for run, at in zip(runs, starts, strict=False)
    )
    return [part for part in parts if part]
