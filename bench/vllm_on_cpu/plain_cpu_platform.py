"""Chooses the settings with which vLLM needs neither a compiler nor Triton."""

import os
from typing import Any

from vllm.platforms.cpu import CpuPlatform
from vllm.platforms.interface import CpuArchEnum

KV_CACHE_BYTES = 64 << 20


class PlainCpuPlatform(CpuPlatform):  # type: ignore[misc]
    @classmethod
    def get_cpu_architecture(cls) -> Any:
        """On x86, vLLM would insist on Triton."""
        return CpuArchEnum.OTHER

    @classmethod
    def import_kernels(cls) -> None:
        """The package has no compiled kernels for the CPU."""

    @classmethod
    def apply_config_platform_defaults(cls, config: Any) -> None:
        from vllm.config import CompilationMode

        if config.model_config is not None:
            config.model_config.enforce_eager = True
        config.compilation_config.mode = CompilationMode.NONE
        config.compilation_config.custom_ops = ["none"]
        config.kernel_config.enable_jit_warmup = False
        config.cache_config.kv_cache_memory_bytes = KV_CACHE_BYTES
        config.parallel_config.worker_cls = "plain_cpu_worker.PlainCpuWorker"

    @classmethod
    def check_and_update_config(cls, config: Any) -> None:
        """Keeps the caller's way to start workers, since a fork saves seconds of imports."""
        method = os.environ.get("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
        super().check_and_update_config(config)
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = method
