"""Import it first. It makes Megatron-Core, which assumes a GPU, run on the CPU."""

import contextlib
import os
import sys
import warnings
from unittest.mock import MagicMock

os.environ["TORCHDYNAMO_DISABLE"] = "1"
warnings.simplefilter("ignore")

import torch  # noqa: E402


def _on_cpu(factory):
    def make(*arguments, **options):
        if options.get("device") == "cuda":
            options["device"] = "cpu"
        return factory(*arguments, **options)

    return make


for _name in ("tensor", "empty", "zeros", "ones"):
    setattr(torch, _name, _on_cpu(getattr(torch, _name)))
torch.Tensor.cuda = lambda self, *_, **__: self
torch.cuda.current_device = lambda: "cpu"
torch.cuda.synchronize = lambda *_: None
torch.cuda.is_current_stream_capturing = lambda: False
torch.cuda.Stream = torch.cuda.current_stream = MagicMock()
torch.cuda.stream = lambda _: contextlib.nullcontext()
for _needs_triton in ("transformer.moe.ops.paged_stash", "ssm.ops.common.causal_conv1d_varlen"):
    sys.modules[f"megatron.core.{_needs_triton}"] = MagicMock()

from megatron.core import parallel_state, tensor_parallel  # noqa: E402

parallel_state._set_global_memory_buffer()
type(tensor_parallel.get_cuda_rng_tracker()).fork = lambda *_, **__: contextlib.nullcontext()
