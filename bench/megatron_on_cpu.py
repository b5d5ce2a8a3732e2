"""Lets Megatron, which insists on a GPU, run on a build of torch that has no CUDA.

Import this module before Megatron. On such a build, it patches torch so that the CPU passes for a
GPU. It changes nothing in torch.distributed.
"""

import contextlib
import logging
import os
import sys
import types
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any
from unittest.mock import MagicMock

os.environ["TORCHDYNAMO_DISABLE"] = "1"
warnings.simplefilter("ignore")

import torch  # noqa: E402


def _on_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    def redirected(*arguments: Any, **options: Any) -> Any:
        if str(options.get("device")).startswith("cuda"):
            options["device"] = "cpu"
        return function(*arguments, **options)

    return redirected


def _returning(value: object) -> Callable[..., Any]:
    return lambda *_, **__: value


class _Stream:
    """Stands in for a CUDA stream or event. On the CPU there is nothing to wait for."""

    __init__ = wait_stream = wait_event = record = wait = synchronize = _returning(None)

    def record_event(self) -> "_Stream":
        return self


def _pretend() -> None:
    for name in ("tensor", "empty", "zeros", "ones", "full", "rand", "arange"):
        setattr(torch, name, _on_cpu(getattr(torch, name)))
    type_of: Any = torch.Tensor.type
    for name, method in {
        "cuda": lambda self, *_, **__: self,
        "record_stream": _returning(None),
        "type": lambda self, *to: (
            type_of(self, *to) if to else type_of(self).replace("torch.", "torch.cuda.")
        ),
    }.items():
        setattr(torch.Tensor, name, method)
    gpu = types.SimpleNamespace(major=9, minor=0, total_memory=1 << 36, name="CPU")
    for name, value in {
        "current_device": "cpu",
        "current_stream": _Stream(),
        "device_count": 1,
        "empty_cache": None,
        "get_device_properties": gpu,
        "is_current_stream_capturing": False,
        "memory_stats": defaultdict(int),
        "set_device": None,
        "stream": contextlib.nullcontext(),
        "synchronize": None,
    }.items():
        setattr(torch.cuda, name, _returning(value))
    vars(torch.cuda).update(Stream=_Stream, Event=_Stream)
    torch.accelerator.memory.empty_host_cache = torch.accelerator.empty_host_cache = _returning(
        None
    )
    for needs_triton in (
        "ssm.ops.common.causal_conv1d_varlen",
        "ssm.ops.mamba2.batch_invariant_decode",
        "transformer.moe.ops.paged_stash",
    ):
        sys.modules[f"megatron.core.{needs_triton}"] = MagicMock()

    import megatron.training  # noqa: F401  (import it now: with a GPU it compiles kernels)
    from megatron.core import safe_globals
    from megatron.core.tensor_parallel import random
    from megatron.core.transformer.moe import token_dispatcher

    # A checkpoint's metadata contains a PosixPath, which Python 3.13 moved to another module.
    safe_globals.SafeDCPUnpickler._SAFE_CLASSES |= {("pathlib._local", "PosixPath")}
    token_dispatcher.maybe_move_tensor_to_cpu = lambda counts, as_numpy=False, **_: (
        counts.numpy() if as_numpy and torch.is_tensor(counts) else counts
    )

    # Give Megatron the CPU's random generator as the GPU's, and silence its warnings about that.
    logging.getLogger(random.__name__).setLevel(logging.ERROR)
    random._get_cuda_rng_state = lambda *_, **__: torch.get_rng_state()
    random._set_cuda_rng_state = lambda state, *_, **__: torch.set_rng_state(state)
    vars(torch.cuda).update(
        is_available=_returning(True),
        manual_seed=torch.default_generator.manual_seed,
        get_rng_state=random._get_cuda_rng_state,
        set_rng_state=random._set_cuda_rng_state,
    )


if torch.version.cuda is None:
    _pretend()
