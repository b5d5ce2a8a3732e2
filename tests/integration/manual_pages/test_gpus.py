"""The examples of docs/gpus.md need GPUs."""

ELSEWHERE = {f"python_{number}": "tests/gpu/test_manual_on_gpus.py" for number in range(1, 5)}
