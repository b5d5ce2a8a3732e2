"""What a group's operations take and give, beside tensors."""

from __future__ import annotations

from typing import Any, Generic, NamedTuple, TypeVar

from torch import Tensor

from . import _native

T = TypeVar("T")


class Pending(Generic[T]):
    """An operation in progress. It keeps its tensors alive, and dropping it is safe."""

    def __init__(self, native: Any) -> None:
        self._native: _native.Pending[T] = native

    def __repr__(self) -> str:
        return f"<Pending, {'ready' if self.ready() else 'in progress'}>"

    def wait(self) -> T:
        """The result. For CUDA tensors it orders the current stream and does not block the host."""
        return self._native.wait(False)

    def synchronize(self) -> T:
        """Like `wait`, but blocks the host until a CUDA operation is done."""
        return self._native.wait(True)

    def ready(self) -> bool:
        """Whether it has finished or failed. Call `wait` before using its tensors."""
        return self._native.ready()


class Transfer(NamedTuple):
    """One send or receive of an exchange."""

    sends: bool
    tensor: Tensor
    peer: int

    @staticmethod
    def send(tensor: Tensor, peer: int) -> Transfer:
        """Sends the tensor to `peer`."""
        return Transfer(True, tensor, peer)

    @staticmethod
    def recv(tensor: Tensor, peer: int) -> Transfer:
        """Fills the tensor from `peer`."""
        return Transfer(False, tensor, peer)
