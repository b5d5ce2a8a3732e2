"""The examples of docs/performance.md."""

ELSEWHERE = {"./dev bench": "bench"}
