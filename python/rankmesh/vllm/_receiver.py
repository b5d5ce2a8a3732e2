"""Puts the trainer's weights into the model of one vLLM worker."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from vllm.distributed.weight_transfer import ParamMeta
from vllm.logger import init_logger
from vllm.model_executor.model_loader import reload

from .._shards import Shard
from .._weights import Weights
from ._connection import Connection, TensorInfo
from ._coverage import Coverage, DirectCoverage, LayerwiseCoverage

# vLLM prints only the loggers under its own.
_logger = init_logger("vllm.rankmesh")


class Receiver:
    """The worker's end of one connection. Its first update also plans, and checks the coverage."""

    def __init__(
        self, connection: Connection, model: Any, model_config: Any, device: torch.device
    ) -> None:
        self._connection = connection
        self._model, self._model_config, self._device = model, model_config, device
        self._slices: dict[str, list[Shard]] = {}
        self._sliced_parameters: set[str] = set()
        self._whole: set[str] = set()
        self._arrived: dict[str, Tensor] = {}  # the present batch of whole tensors
        self._problem: str | None = None

    def update(self) -> None:
        """Receives one update. After an error, the receiver must be closed."""
        is_direct = reload.direct.reloads_directly(self._model)
        reload.start_reload(self._model)
        try:
            coverage = None if self._connection.is_planned else self._plan(is_direct)
            self._connection.move(functools.partial(self._load_batch, coverage))
            if coverage is not None:
                self._problem = self._problem or coverage.problem()
            if self._problem:
                self._connection.confirm(self._problem)  # It raises.
            for name in self._sliced_parameters:
                reload.direct.mark_loaded(self._model, name)
            self._finish_reload()
            self._connection.confirm(self._problem)
        except BaseException:
            if not is_direct:
                self._abandon_layers()
            raise

    def close(self) -> None:
        self._connection.close()

    def _plan(self, is_direct: bool) -> Coverage:
        coverage: Coverage
        if is_direct:
            coverage = DirectCoverage(self._model, self._model_config)
            with self._noting_problem():
                self._find_slices()
            for shard in (shard for shards in self._slices.values() for shard in shards):
                coverage.add(shard.tensor)
        else:
            coverage = LayerwiseCoverage(self._model, self._model_config)
            self._take_all_whole("it reloads layer by layer")
        self._connection.plan(
            sources={},
            slices=self._slices,
            whole=self._whole,
            batch=self._sides_of_batch,
            # Without whole tensors, a missing weight shows before anything is written.
            problem=self._problem or (None if self._whole else coverage.problem()),
        )
        self._arrived = {}
        self._warn_of_large_tensors()
        return coverage

    def _warn_of_large_tensors(self) -> None:
        cap = self._connection.settings.buffer_bytes
        for tensor in self._connection.whole_tensors():
            if tensor.name in self._whole and tensor.nbytes() > cap // 2:
                _logger.warning(
                    "vLLM's loader needs %s whole, and its %d bytes exceed half of buffer_bytes.",
                    tensor.name,
                    tensor.nbytes(),
                )

    def _find_slices(self) -> None:
        """Asks vLLM which box of each tensor its loader would copy into which live view."""
        try:
            reload.check_plannable(self._model)
        except RuntimeError as why:
            return self._take_all_whole(str(why))
        tensors = self._connection.settings.tensors
        metas = [ParamMeta(each.name, each.torch_dtype(), tuple(each.shape)) for each in tensors]
        try:
            plan = reload.plan_loads(self._model, metas)
        except RuntimeError as why:
            # If the tensors are at fault and not the tracing, the loader will refuse them again.
            return self._take_all_whole(str(why))
        for name, shape, _ in tensors:
            places = plan.get_dest(name)
            # A view has more dimensions than its box if the loader permutes within one of them.
            if places is None or any(view.dim() != len(box) for box, view in places):
                self._whole.add(name)
            elif places:
                self._slices[name] = [
                    Shard(view, shape, [start for start, _ in box]) for box, view in places
                ]
                self._sliced_parameters.update(
                    f"{write.module}.{write.tensor}".removeprefix(".")
                    for write in plan.entries[name].writes
                )

    def _take_all_whole(self, why: str) -> None:
        _logger.warning("rankmesh sends whole tensors, since vLLM cannot give slices: %s", why)
        self._whole = {tensor.name for tensor in self._connection.settings.tensors}

    def _sides_of_batch(self, batch: list[TensorInfo]) -> tuple[Weights, Weights]:
        needed = [tensor for tensor in batch if tensor.name in self._whole]

        def allocate() -> dict[str, Tensor]:
            """The memory is new each time, since a loader may keep a tensor for a later batch."""
            self._arrived = {}
            for each in needed:
                self._arrived[each.name] = torch.empty(
                    tuple(each.shape), dtype=each.torch_dtype(), device=self._device
                )
            return self._arrived

        return {}, allocate

    def _load_batch(self, coverage: Coverage | None) -> None:
        arrived, self._arrived = self._arrived, {}
        if arrived and not self._problem:
            with self._noting_problem():
                load = self._model.load_weights if coverage is None else coverage.load_weights
                load(arrived.items())

    def _finish_reload(self) -> None:
        with self._noting_problem():
            reload.finish_reload(self._model, self._model_config, self._device)

    def _abandon_layers(self) -> None:
        """Drops what incomplete layers have collected, which would spoil the next update."""
        layers = map(reload.layerwise.get_layerwise_info, self._model.modules())
        incomplete = [layer for layer in layers if layer.can_load()]
        for layer in incomplete:
            layer.load_numel = 0  # vLLM then gives the layer its old tensors back.
            layer.loaded_weights.clear()
        if incomplete:
            self._finish_reload()

    @contextlib.contextmanager
    def _noting_problem(self) -> Iterator[None]:
        """Keeps an error of vLLM's until the next collective that can tell every rank of it."""
        try:
            yield
        except Exception as error:
            _logger.exception("vLLM could not load the trainer's weights.")
            self._problem = self._problem or f"vLLM could not load the weights: {error!r}"
