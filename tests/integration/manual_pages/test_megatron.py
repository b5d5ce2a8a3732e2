"""The examples of docs/megatron.md."""

ELSEWHERE = {"pretrain_gpt.py": "tests/integration/test_megatron.py"}


def python_1(run):
    assert run(GPTModel=lambda _, pg_collection: pg_collection.dp.size())["model"] == 2
