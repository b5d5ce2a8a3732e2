"""Converts each framework's description of a part of a tensor into boxes of the whole tensor."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import index
from typing import Any, TypeAlias

from torch import Tensor
from torch.nn.parameter import Parameter, is_lazy

from . import _private
from ._dtensor_boxes import LocalPart, local_part
from ._modules import is_a


@dataclass(frozen=True, eq=False)
class Shard:
    """A tensor, and the box that it fills within a larger tensor. It may have any strides.

    The box starts at `offset`. If the tensor has fewer dimensions than `global_shape`, it fills a
    single index of each leading dimension. A `padded` target may have a different `global_shape`
    from its sources, and the part that lies beyond them is set to zero.
    """

    tensor: Tensor
    global_shape: Sequence[int]
    offset: Sequence[int]
    padded: bool = False


# A name, followed by the fields of a Shard.
NativeShard: TypeAlias = tuple[str, Tensor, Sequence[int], Sequence[int], bool]

_PLAIN = frozenset([Tensor, Parameter])
_MEGATRON = "megatron.core.dist_checkpointing.mapping"


class ShardMaker:
    """Turns the values of a dict into shards. `role`, such as "source", is used in errors."""

    def __init__(self, role: str) -> None:
        self._role = role
        self._local_parts: dict[object, LocalPart] = {}

    def shards_of(
        self, name: object, value: Any, unusable: list[tuple[str, str]]
    ) -> list[NativeShard]:
        """Returns the value's shards. If it is unusable, returns [] and adds why to `unusable`."""
        if type(value) in _PLAIN and type(name) is str:  # a fast path for the commonest case
            return [_whole(name, value)]
        try:
            if not isinstance(name, str):
                raise ValueError(f"a name must be a str, not {type(name).__name__}")
            return self._shards_of(name, value)
        except ValueError as why:
            unusable.append((str(name), str(why)))
            return []

    def _shards_of(self, name: str, value: Any) -> list[NativeShard]:
        if is_a(value, "torch.distributed.tensor", "DTensor"):
            return self._shards_of_dtensor(name, value)
        if isinstance(value, Tensor):
            if is_lazy(value):
                raise ValueError(
                    "it is a lazy weight, which has no values before the first forward"
                )
            return [_whole(name, value)]
        if isinstance(value, Shard):
            return [_checked(name, value.tensor, value.global_shape, value.offset, value.padded)]
        if isinstance(value, list | tuple):
            return [shard for each in value for shard in self._shards_of(name, each)]
        if is_a(value, _MEGATRON, "ShardedBase"):
            return self._shards_of_megatron(value)
        raise ValueError(f"the {self._role} is a {type(value).__name__}, not a tensor or a Shard")

    def _shards_of_dtensor(self, name: str, value: Any) -> list[NativeShard]:
        spec, local = _private.DTENSOR_SPEC.of(value), _private.LOCAL_TENSOR.of(value)
        if (part := self._local_parts.get(spec)) is None:
            part = self._local_parts[spec] = local_part(spec)
        if is_a(local, _private.ASYNC_TENSOR.module, _private.ASYNC_TENSOR.name):
            local = local.wait()
        if part.boxes and local.shape != part.shape and (local.numel() or all(part.shape)):
            raise ValueError(
                f"the DTensor's local shape is {list(local.shape)}, "
                f"but its placements give {list(part.shape)}"
            )
        return [
            (name, local if within is None else local[within], spec.shape, offset, False)
            for offset, within in part.boxes
        ]

    def _shards_of_megatron(self, value: Any) -> list[NativeShard]:
        """Names each shard by its own `key`, since a dict's keys number layers within one stage."""
        data = value.data
        if is_a(value, _MEGATRON, "ShardedTensor"):
            if value.flattened_range is not None:
                raise ValueError("it has a flattened_range, so it is not a box of the whole tensor")
            place = value.global_shape, value.global_offset, value.allow_shape_mismatch
            return [_checked(value.key, data, *place)]
        if is_a(value, _MEGATRON, "ShardedTensorFactory"):
            from megatron.core.dist_checkpointing.dict_utils import nested_values

            shards = self._shards_of(value.key, list(nested_values(value.build())))
            storages = {tensor.untyped_storage() for _, tensor, *_ in shards}
            if self._role == "target" and storages - {data.untyped_storage()}:
                raise ValueError("its factory returns copies, so filling them would not change it")
            return shards
        if data is None or (isinstance(data, Tensor) and data.numel() == 0):
            return []
        raise ValueError("it is not a tensor, so leave it out and send it yourself")


def _whole(name: str, tensor: Tensor) -> NativeShard:
    shape = tensor.shape
    return name, tensor, shape, (0,) * len(shape), False


def _checked(name: str, tensor: object, shape: Any, offset: Any, padded: object) -> NativeShard:
    if not isinstance(tensor, Tensor):
        raise ValueError(f"the shard holds a {type(tensor).__name__}, not a tensor")
    try:
        shape, offset = tuple(map(index, shape)), tuple(map(index, offset))
    except TypeError:
        raise ValueError("a Shard's global_shape and offset must hold whole numbers") from None
    if max(map(abs, shape + offset), default=0) >> 63:
        raise ValueError("the Shard's global_shape or offset is past 2^63")
    return name, tensor, shape, offset, bool(padded)
