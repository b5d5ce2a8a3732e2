"""rankmesh.megatron with the real Megatron, beside stock torch.

The same tests run on the CPU and, where torch has CUDA, on real or simulated GPUs.
"""

import importlib
import importlib.util

import pytest
import torch
from pretrain_job import ON_CPU, VARIABLES


@pytest.fixture(autouse=True)
def megatron(tmp_path, monkeypatch):
    if not ON_CPU and torch.cuda.device_count() == 0:
        pytest.skip("no GPU is visible")
    if not importlib.util.find_spec("numpy"):
        pytest.skip("Megatron-Core needs numpy")
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("TORCH_FR_DUMP_TEMP_FILE", str(tmp_path / "trace_"))
    # Ranks are forked. With GPUs they import Megatron themselves, since that starts CUDA.
    importlib.import_module("megatron_on_cpu" if ON_CPU else "torch._dynamo")
