"""The half of the weight-transfer engine that runs in each of vLLM's workers."""

from . import _supported  # noqa: F401

# isort: split
from dataclasses import dataclass
from typing import Any

import torch
from vllm.distributed.weight_transfer import base

from ..errors import ArgumentError, Error, PeerError, SetupError, TimeoutError
from ._connection import LOST_CONTACT, Connection, Settings
from ._receiver import Receiver


@dataclass
class InitInfo(base.WeightTransferInitInfo):  # type: ignore[misc]
    """A request from a WeightSender. This is the only call that vLLM passes on between updates.

    `connection` is a random name for one connection. `action` is one of these:
    - "probe" fails if this worker could not connect to a trainer on that kind of `device`.
    - "connect" joins the trainer as the `job` of its `settings`, in place of any earlier trainer.
    - "verify" fails unless this worker has that connection.
    - "disconnect" closes the connection, unless another has replaced it.
    """

    action: str
    connection: str = ""
    device: str = ""
    job: str = ""
    settings: dict[str, Any] | None = None


@dataclass
class UpdateInfo(base.WeightTransferUpdateInfo):  # type: ignore[misc]
    connection: str


class RankmeshEngine(base.WeightTransferEngine[InitInfo, UpdateInfo]):  # type: ignore[misc]
    """A whole update happens within `receive_weights`.

    So a trainer that dies between two of vLLM's calls cannot leave the model half reloaded.
    """

    init_info_cls = InitInfo
    update_info_cls = UpdateInfo
    supports_draft_weight_update = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if self.parallel_config.distributed_executor_backend == "external_launcher":
            raise SetupError(
                "rankmesh's weight-transfer engine needs one call to reach all of vLLM's workers, "
                "which it does not with the executor external_launcher; use the default executor"
            )
        self._connection_name = ""
        self._receiver: Receiver | None = None
        self._has_received = False

    def init_transfer_engine(self, init_info: InitInfo) -> None:
        match init_info:
            case InitInfo(action="probe", device=device):
                if device != self.device.type:
                    raise SetupError(
                        f"vLLM runs on {self.device.type} and the trainer on {device}, but both "
                        "must use the same kind of device"
                    )
            case InitInfo(action="connect", settings=dict(settings)):
                self._connect(init_info.connection, init_info.job, Settings(**settings))
            case InitInfo(action="verify"):
                self._receiver_of(init_info.connection)
            case InitInfo(action="disconnect"):
                if init_info.connection == self._connection_name:
                    self.shutdown()
            case _:
                raise ArgumentError(
                    f"{init_info.action!r} is not a request of rankmesh.vllm.WeightSender; check "
                    "that the trainer has the same version of rankmesh"
                )

    def start_weight_update(self) -> None:
        self._has_received = False

    def receive_weights(self, update_info: UpdateInfo) -> None:
        receiver = self._receiver_of(update_info.connection)
        try:
            with torch.no_grad():
                receiver.update()
        except BaseException as error:
            self.shutdown()  # This releases the ranks that still wait for this worker.
            if isinstance(error, PeerError | TimeoutError):
                raise Error(f"{LOST_CONTACT}: {error}") from error
            raise
        self._has_received = True

    def finish_weight_update(self) -> None:
        if not self._has_received:
            raise Error("the weight update was finished before any weights had arrived")

    def shutdown(self) -> None:
        receiver, self._receiver, self._connection_name = self._receiver, None, ""
        if receiver is not None:
            receiver.close()

    def _connect(self, name: str, job: str, settings: Settings) -> None:
        self.shutdown()
        parallel = self.parallel_config
        rank = parallel.data_parallel_index * parallel.world_size + parallel.rank
        connection = Connection(settings, job, rank, self.device)
        self._receiver = Receiver(connection, self.model, self.model_config, self.device)
        self._connection_name = name

    def _receiver_of(self, connection: str) -> Receiver:
        if self._receiver is None or connection != self._connection_name:
            raise Error(
                "this vLLM is not connected to that trainer: it has been restarted, or another "
                "trainer has connected to it"
            )
        return self._receiver
