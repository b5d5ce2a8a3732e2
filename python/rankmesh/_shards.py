"""From what frameworks call a part of a tensor to boxes."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import index, itemgetter
from typing import Any, TypeAlias

from torch import Tensor
from torch.nn import Module

from ._dtensor_boxes import LocalLayout, local_layout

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


# A name, a Shard's fields, and whether its tensor only stands for another on the same storage.
NativeShard: TypeAlias = tuple[str, Tensor, Sequence[int], Sequence[int], bool, bool]

_MEGATRON = "megatron.core.dist_checkpointing.mapping"


class ShardReader:
    """Reads a plan's sources or its targets, again and again."""

    def __init__(self, given: Shards, role: str) -> None:
        self._given = given
        self._role = role
        self._layouts: dict[object, LocalLayout] = {}

    def read(self) -> tuple[list[NativeShard], list[tuple[str, str]]]:
        """The shards as they are now, and by name why other values are none.

        It raises nothing of its own, since the other members must be told too.
        """
        is_module = isinstance(self._given, Module)
        values = self._given() if callable(self._given) and not is_module else self._given
        if not isinstance(values, Mapping):
            why = f"the {self._role}s are a {type(values).__name__}, not a dict"
            return [], [("", why + ("; give its state_dict" if is_module else ""))]

        is_state_dict = hasattr(values, "_metadata")
        shards, unusable = [], []
        for name, value in values.items():
            try:
                if not isinstance(name, str):
                    raise ValueError(f"a name must be a str, not {type(name).__name__}")
                is_alias = is_state_dict and isinstance(value, Tensor) and not value.requires_grad
                shards += self._shards_of(name, value, is_alias)
            except ValueError as why:
                unusable.append((str(name), str(why)))
        return sorted(shards, key=itemgetter(0)), unusable

    def _shards_of(self, name: str, value: Any, is_alias: bool = False) -> list[NativeShard]:
        if _is_a(value, "torch.distributed.tensor", "DTensor"):
            return self._shards_of_dtensor(name, value, is_alias)
        if isinstance(value, Tensor):
            return [(name, value, value.shape, (0,) * value.dim(), False, is_alias)]
        if isinstance(value, Shard):
            return [_checked(name, value.tensor, value.global_shape, value.offset, value.padded)]
        if isinstance(value, list | tuple):
            return [shard for each in value for shard in self._shards_of(name, each)]
        if _is_a(value, _MEGATRON, "ShardedBase"):
            return self._shards_of_megatron(value)
        raise ValueError(f"the {self._role} is a {type(value).__name__}, not a tensor or a Shard")

    def _shards_of_dtensor(self, name: str, value: Any, is_alias: bool) -> list[NativeShard]:
        spec, local = value._spec, value._local_tensor
        if (layout := self._layouts.get(spec)) is None:
            layout = self._layouts[spec] = local_layout(spec)
        if _is_a(local, "torch.distributed._functional_collectives", "AsyncCollectiveTensor"):
            local = local.wait()
        if layout.boxes and local.shape != layout.shape and (local.numel() or all(layout.shape)):
            raise ValueError(
                f"the DTensor's local shape is {list(local.shape)}, "
                f"but its placements give {list(layout.shape)}"
            )
        return [
            (name, local if within is None else local[within], spec.shape, offset, False, is_alias)
            for offset, within in layout.boxes
        ]

    def _shards_of_megatron(self, value: Any) -> list[NativeShard]:
        """They go by their own keys, since a dictionary's count the layers of one stage."""
        data = value.data
        if _is_a(value, _MEGATRON, "ShardedTensor"):
            if value.flattened_range is not None:
                raise ValueError("it is a flat range of a shard, which is no box")
            place = value.global_shape, value.global_offset, value.allow_shape_mismatch
            return [_checked(value.key, data, *place)]
        if _is_a(value, _MEGATRON, "ShardedTensorFactory"):
            from megatron.core.dist_checkpointing.dict_utils import nested_values

            shards = self._shards_of(value.key, list(nested_values(value.build())))
            storages = {tensor.untyped_storage() for _, tensor, *_ in shards}
            if self._role == "target" and storages - {data.untyped_storage()}:
                raise ValueError("its factory makes copies, so filling them would not fill it")
            return shards
        if data is None or (isinstance(data, Tensor) and data.numel() == 0):
            return []
        raise ValueError(
            "it is an object, and only tensors move; leave it out and send it yourself"
        )


def _is_a(value: object, module: str, kind: str) -> bool:
    """Without importing the module: if nobody has, the value is not of it."""
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))


def _checked(name: str, tensor: object, shape: Any, offset: Any, padded: object) -> NativeShard:
    if not isinstance(tensor, Tensor):
        raise ValueError(f"the shard's tensor is a {type(tensor).__name__}")
    try:
        shape, offset = tuple(map(index, shape)), tuple(map(index, offset))
    except TypeError:
        raise ValueError("a Shard's global_shape and offset are lists of whole numbers") from None
    if max(map(abs, shape + offset), default=0) >> 63:
        raise ValueError("the Shard's global_shape or offset is past 2^63")
    return name, tensor, shape, offset, bool(padded), False
