"""The examples of docs/gpu-tests.md."""

ELSEWHERE = {"gpu-test": ".ci/run", "./dev bundle": ".ci/run"}
