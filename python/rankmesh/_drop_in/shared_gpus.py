"""Implements RANKMESH_SHARE_GPUS, with which a program may ask for more GPUs than the host has."""

import os
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .. import _private
from .._patching import intercept
from ..errors import SetupError

VARIABLE = "RANKMESH_SHARE_GPUS"


def share_gpus_if_asked() -> None:
    """Makes GPU i mean GPU i modulo the number of visible ones, if the variable says so."""
    value = os.environ.get(VARIABLE, "")
    if value not in ("", "0", "1"):
        raise SetupError(f"{VARIABLE} is {value!r}, and must be 0 or 1")
    if value != "1":
        return
    for name in (
        _private.DEVICE_INDEX,
        _private.CUDA_DEVICE_INDEX,
        _private.ACCELERATOR_DEVICE_INDEX,
    ):
        name.get()  # It raises if this release of torch lacks the name.
        intercept(sys.modules[name.module], name.name, _device_index)
    _WrapDeviceIndices().__enter__()  # type: ignore[no-untyped-call]


def explain_missing_gpu(device: object) -> None:
    """Raises if `device` is a GPU that does not exist. Call it when choosing that has failed."""
    count = torch.cuda.device_count()
    if (index := _gpu_index(device)) is not None and 0 < count <= index:
        raise SetupError(
            f"the program asks for GPU {index}, but this process sees only {count}. Start fewer "
            f"ranks on this host, or set {VARIABLE}=1 to let them share its GPUs"
        )


def _gpu_index(device: object) -> int | None:
    if isinstance(device, torch.device):
        return device.index if device.type == "cuda" else None
    if isinstance(device, str) and device.startswith("cuda:") and device[5:].isdecimal():
        return int(device[5:])
    return device if type(device) is int else None


def _existing(device: Any) -> Any:
    """Returns a device that exists in place of one that does not, and anything else as it is."""
    index = _gpu_index(device)
    if not index or not 0 < (count := torch.cuda.device_count()) <= index:
        return device
    return index % count if type(device) is int else torch.device("cuda", index % count)


def _device_index(
    original: Callable[..., int], device: Any, *arguments: Any, **options: Any
) -> int:
    return original(_existing(device), *arguments, **options)


class _WrapDeviceIndices(TorchFunctionMode):
    """Rewrites the devices in the calls of torch's operators, and in `torch.device` itself."""

    def __torch_function__(
        self, function: Any, types: object, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        if function is torch.device:
            return _existing(function(*arguments, **options))
        if "device" in options:
            options = {**options, "device": _existing(options["device"])}
        elif len(arguments) > 1 and (function is torch.Tensor.to or function is torch.Tensor.cuda):
            arguments = (arguments[0], _existing(arguments[1]), *arguments[2:])
        return function(*arguments, **options)
