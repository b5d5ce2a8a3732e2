"""The sends and receives that `Group.exchange` takes."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor


class Transfer(NamedTuple):
    """One send or receive of an exchange."""

    sends: bool
    tensor: Tensor
    peer: int

    @staticmethod
    def send(tensor: Tensor, peer: int) -> Transfer:
        """Returns a transfer that sends the tensor to `peer`."""
        return tuple.__new__(Transfer, (True, tensor, peer))  # twice as fast as Transfer()

    @staticmethod
    def recv(tensor: Tensor, peer: int) -> Transfer:
        """Returns a transfer that fills the tensor from `peer`."""
        return tuple.__new__(Transfer, (False, tensor, peer))
