"""These tests run unchanged on real and on simulated GPUs. Each forks its ranks."""

import pytest
import torch
from gpu_ranks import SIMULATED


def pytest_configure(config):
    config.addinivalue_line("markers", "simulated(why): needs the simulated GPUs")
    config.addinivalue_line("markers", "whole_gpu: fills or measures the GPU's memory")


@pytest.fixture(autouse=True)
def gpus(request, tmp_path, monkeypatch):
    if torch.cuda.device_count() == 0:
        pytest.skip("no GPU is visible")
    if not SIMULATED and (marker := request.node.get_closest_marker("simulated")):
        pytest.skip(f"only on simulated GPUs, since it {marker.args[0]}")
    monkeypatch.setenv("TORCH_FR_DUMP_TEMP_FILE", str(tmp_path / "trace_"))
