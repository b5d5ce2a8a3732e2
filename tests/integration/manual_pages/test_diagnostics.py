"""The examples of docs/diagnostics.md."""

ELSEWHERE = {"./dev test": ".ci/run", "./dev simgpu gpu-test": ".ci/run"}
