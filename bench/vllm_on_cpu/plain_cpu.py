"""A plug-in under which vLLM's package for GPUs runs on the CPU, for tests and benchmarks.

With this folder on PYTHONPATH, vLLM finds the entry point in the dist-info folder. Only compute
kernels are replaced. The scheduler, the caches, the models and their loaders are vLLM's own.
"""


def platform_class() -> str:
    """vLLM calls it while it imports its platforms, so the class has to be in another module."""
    return "plain_cpu_platform.PlainCpuPlatform"
