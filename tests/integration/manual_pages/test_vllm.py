"""The examples of docs/vllm.md need vLLM."""

ELSEWHERE = dict.fromkeys(
    ["sh_1", "sh_2", *(f"python_{number}" for number in range(1, 6))],
    "tests/vllm_plugin/test_manual_with_vllm.py",
)
