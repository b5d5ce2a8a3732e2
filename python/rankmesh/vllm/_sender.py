"""The trainer's half of the weight-transfer engine."""

import contextlib
import math
import secrets
import threading
import time
from collections.abc import Callable
from concurrent import futures
from datetime import timedelta
from typing import Any, Literal

import torch
import torch.distributed as dist

from .. import _native
from .._controls import Timeout
from .._group import Group
from .._shards import Shard
from .._weights import WeightReader, Weights
from ..errors import AbortedError, ArgumentError, CommunicationError, Error
from ._connection import TRAINER, Connection, Settings, TensorInfo
from ._fleet import Calls, Fleet
from ._servers import server_for
from ._trainers import Trainers

_PAUSE_MODES = ("wait", "keep", "abort")
# After a server has failed, the collective gets this long to report the cause itself. Closing waits
# as long for the servers to disconnect.
_GRACE_S = 3


class WeightSender:
    """Sends the trainer's weights to one vLLM or to several. Every trainer rank must construct it.

    `weights` is anything that `Group.plan_reshard` takes as sources, under the names of the model's
    checkpoint. `servers` is the URL of a `vllm serve`, a `vllm.LLM`, a `Served`, or a list of
    these. Only the first rank uses it. That rank waits for the servers to start, and listens for
    their workers at `address`, which is a HOST:PORT that nothing else uses.

    `group` has the trainer's ranks, and is torch's default group unless it is given. `device` is as
    for `join_jobs`. The transfer's buffers take at most `buffer_bytes` on each rank. `timeout`
    limits each step of connecting and of an update.
    """

    def __init__(
        self,
        weights: Weights,
        servers: object,
        *,
        address: str,
        group: "Group | dist.ProcessGroup | None" = None,
        device: torch.device | str | None = None,
        buffer_bytes: int = _native.DEFAULT_BUFFER_BYTES,
        timeout: Timeout = 300,
    ) -> None:
        self._weights, self._reader = weights, WeightReader(weights, "source")
        self._address, self._buffer_bytes = address, buffer_bytes
        self._timeout_s = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        self._device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self._connection: Connection | None = None
        self._connection_name = ""
        self._shards: dict[str, list[Shard]] = {}  # the sources of whole tensors, during an update
        self._whole_tensors: list[str] = []
        self._is_closed = False
        self._trainers = Trainers(group)
        self._trainers.together(lambda: self._accept(servers))
        self._connect()

    def __enter__(self) -> "WeightSender":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send(
        self,
        *,
        version: str | None = None,
        requests: Literal["wait", "keep", "abort"] = "wait",
        resume: bool = True,
    ) -> None:
        """Gives every server the present weights, and clears its caches. Every rank must call it.

        A `vllm serve` is paused meanwhile, and `requests` says what happens to those that are
        running. It stays paused without `resume`, or if the update fails once it has begun.
        `version` becomes vLLM's weight version.

        All ranks raise the same error. The next call then connects again, to whichever servers have
        the same URLs by then.
        """
        together = self._trainers.together
        together(lambda: self._check_arguments(version, requests))
        if self._connection is None:
            self._connect()
        try:
            together(lambda: self._fleet.begin_update(self._connection_name, requests))
            together(lambda: self._beside(self._fleet.receive(self._connection_name), self._move))
            together(lambda: self._fleet.end_update(version, resume))
        except BaseException:
            self._disconnect()
            raise

    @property
    def whole_tensors(self) -> list[str]:
        """The tensors that the last update sent whole, because vLLM could not give their slices."""
        return self._whole_tensors

    def close(self) -> None:
        """Disconnects from the servers, which keep running. It does not wait for other ranks."""
        if self._connection is not None:
            # A server that is gone needs no goodbye, so the calls' errors do not matter.
            futures.wait(self._fleet.disconnect(self._connection_name), _GRACE_S)
        self._disconnect()
        self._is_closed = True

    def _accept(self, servers: object) -> None:
        """Refuses what `join_jobs` and `plan_reshard` would, before any worker waits for us."""
        if not isinstance(self._timeout_s, int | float) or not 0 < self._timeout_s < math.inf:
            raise ArgumentError(f"`timeout` must be a positive time, and not {self._timeout_s!r}")
        if not isinstance(self._buffer_bytes, int) or self._buffer_bytes <= 0:
            raise ArgumentError(f"`buffer_bytes` must be positive, and not {self._buffer_bytes!r}")
        given = list(servers) if isinstance(servers, list | tuple) else [servers]
        if self._trainers.rank > 0:
            given = []
        elif not given:
            raise ArgumentError("`servers` is empty")
        found = [server_for(each, self._timeout_s) for each in given]
        distinct = {each.rstrip("/") if isinstance(each, str) else each for each in given}
        if len(distinct) < len(given):
            raise ArgumentError("`servers` has the same server twice")
        self._fleet = Fleet({f"vllm{i}": each for i, each in enumerate(found)}, self._timeout_s)
        if self._trainers.rank == 0:
            # A job that joins only itself finds out whether it can listen at the address.
            alone = Settings(self._address, {TRAINER: 1}, [], self._buffer_bytes, self._timeout_s)
            Connection(alone, TRAINER, 0, torch.device("cpu")).close()

    def _check_arguments(self, version: object, requests: object) -> None:
        if self._is_closed:
            raise AbortedError("the WeightSender has been closed")
        if requests not in _PAUSE_MODES:
            raise ArgumentError(f"`requests` must be one of {_PAUSE_MODES}, and not {requests!r}")
        if not isinstance(version, str | None):
            raise ArgumentError(f"`version` must be a str, and not {version!r}")

    def _connect(self) -> None:
        together = self._trainers.together
        tensors = {each.name: each for own in together(self._describe) for each in own}
        if not tensors:
            raise ArgumentError("the trainer has no weights to send")
        sizes = together(lambda: self._fleet.probe(self._device.type))[0]
        settings = Settings(
            self._address,
            {TRAINER: self._trainers.size} | sizes,
            # This order keeps each layer's tensors together, so vLLM holds few of them at a time.
            [tensors[name] for name in sorted(tensors)],
            self._buffer_bytes,
            self._timeout_s,
        )
        self._connection_name = secrets.token_hex(8)

        def join() -> None:
            self._connection = Connection(settings, TRAINER, self._trainers.rank, self._device)

        plain = vars(settings) | {"tensors": [list(each) for each in settings.tensors]}
        try:
            together(lambda: self._beside(self._fleet.connect(self._connection_name, plain), join))
        except BaseException:
            self._disconnect()
            raise

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with contextlib.suppress(CommunicationError):  # The caller has been told of it.
                connection.close()

    def _read(self) -> dict[str, list[Shard]]:
        found = self._reader.read()
        for name, why in found.unusable:
            subject = f'the weight "{name}"' if name else "the weights"
            raise ArgumentError(f"trainer rank {self._trainers.rank} cannot send {subject}: {why}")
        shards: dict[str, list[Shard]] = {}
        for name, tensor, shape, offset, padded in found.shards:
            shards.setdefault(name, []).append(Shard(tensor, shape, offset, padded))
        return shards

    def _describe(self) -> list[TensorInfo]:
        return [
            TensorInfo(name, list(first.global_shape), str(first.tensor.dtype).partition(".")[2])
            for name, (first, *_) in self._read().items()
        ]

    def _move(self) -> None:
        connection = self._connection
        assert connection is not None
        try:
            if not connection.is_planned:
                self._shards = self._read()
                connection.plan(sources=self._weights, slices={}, whole=[], batch=self._sides)
                self._whole_tensors = [each.name for each in connection.whole_tensors()]
            elif self._whole_tensors:
                self._shards = self._read()  # Otherwise every batch would read the whole model.
            connection.move()
            connection.confirm()
        finally:
            self._shards = {}

    def _sides(self, batch: list[TensorInfo]) -> tuple[Weights, Weights]:
        return lambda: {each.name: self._shards.get(each.name, []) for each in batch}, {}

    def _beside(self, calls: Calls, collectives: Callable[[], None]) -> None:
        """Runs this rank's part of the collectives that `calls` make the workers run."""
        start, has_ended = time.monotonic(), threading.Event()

        def abort_if_failed(call: "futures.Future[Any]") -> None:
            """A server may fail before its workers have heard of the call."""
            if call.exception() and not has_ended.wait(_GRACE_S) and self._connection is not None:
                with contextlib.suppress(Error):
                    self._connection.abort()

        for call in calls:
            call.add_done_callback(abort_if_failed)
        try:
            collectives()
        except Exception as error:
            has_ended.set()
            self._disconnect()  # This releases the ranks that still wait for this one.
            failure = self._fleet.blame(calls, since=start)
            if failure is not None and isinstance(error, AbortedError):
                raise failure from None
            if failure is not None and isinstance(error, CommunicationError):
                error.args = (f"{failure}\n{error}",)
            raise
        has_ended.set()
        self._fleet.wait(calls)
