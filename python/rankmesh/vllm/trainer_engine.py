"""WeightSender behind vLLM's own interface for trainers. Importing this module needs vLLM."""

from . import _supported  # noqa: F401

# isort: split
import functools
from dataclasses import dataclass
from typing import Any, ClassVar

from vllm.distributed.weight_transfer import base, clients
from vllm.plugins import load_general_plugins

from .. import _native, _private
from .._controls import Timeout
from .._shards import Shard
from .._weights import Weights
from ..errors import ArgumentError
from ._sender import WeightSender

# vLLM's factory does not load the plug-ins itself, and a trainer runs nothing else that does.
load_general_plugins()


@dataclass
class RankmeshTrainerInitInfo(base.TrainerInitInfo):  # type: ignore[misc]
    """The options of WeightSender. `rank` must be this process's rank in torch's default group."""

    backend: ClassVar[str] = "rankmesh"

    address: str
    buffer_bytes: int = _native.DEFAULT_BUFFER_BYTES
    timeout: Timeout = 300


class RankmeshTrainerEngine(base.TrainerWeightTransferEngine[RankmeshTrainerInitInfo]):  # type: ignore[misc]
    """`WeightTransferTrainerFactory.trainer_init` returns it. `sender` does the work."""

    init_info_cls = RankmeshTrainerInitInfo
    sender: WeightSender

    @classmethod
    def trainer_init(
        cls, init_info: RankmeshTrainerInitInfo, *, client: Any, source: Any = None
    ) -> "RankmeshTrainerEngine":
        rank = init_info.rank
        engine = cls(client=client, source=source, is_sender=init_info.is_sender, rank=rank)
        engine.sender = WeightSender(
            _weights_of(source, rank),
            None if client is None else _server_of(client),
            address=init_info.address,
            buffer_bytes=init_info.buffer_bytes,
            timeout=init_info.timeout,
        )
        return engine

    def send_weights(self) -> None:
        self.sender.send()

    def shutdown(self) -> None:
        self.sender.close()


def _server_of(client: Any) -> Any:
    if isinstance(client, clients.HTTPVLLMWeightSyncClient):
        return client.base_url
    if isinstance(client, clients.LLMWeightSyncClient):
        return client.llm
    raise ArgumentError(
        f"a {type(client).__name__} gives no way to clear vLLM's caches after an update; use an "
        "HTTPVLLMWeightSyncClient or an LLMWeightSyncClient"
    )


def _weights_of(source: Any, rank: int) -> Weights:
    if type(source) is base.ModuleSource:
        # Only the module shows FSDP2's shards after a forward pass, and those of FSDP2 over tp.
        module: Weights = getattr(source, _private.VLLM_SOURCE_MODULE.name)
        return module
    if not isinstance(source, base.WeightSource) or not source.implements_iter_local():
        raise ArgumentError(
            "rankmesh sends each rank's own shards, so `source` must be a ModuleSource, or a "
            "WeightSource that implements iter_local"
        )
    return functools.partial(_local_shards, source, rank)


def _local_shards(source: Any, rank: int) -> dict[str, Shard]:
    metas = {meta.name: meta for meta in source.metadata}
    return {
        name: Shard(tensor, metas[name].shape, _offset_of(metas[name], rank))
        for name, tensor in source.iter_local()
    }


def _offset_of(meta: Any, rank: int) -> list[int]:
    """Each axis of the mesh, from the outermost, splits its dimension as `torch.chunk` does."""
    offset, sizes = [0] * len(meta.shape), list(meta.shape)
    if meta.placements is not None:
        place, stride = meta.owners.index(rank), len(meta.owners)
        for count, placement in zip(meta.mesh_shape, meta.placements, strict=True):
            stride //= count
            index, place = divmod(place, stride)
            if isinstance(placement, base.Shard):
                size = sizes[placement.dim]
                chunk = -(-size // count)
                start = min(index * chunk, size)
                offset[placement.dim] += start
                sizes[placement.dim] = min(chunk, size - start)
    return offset
