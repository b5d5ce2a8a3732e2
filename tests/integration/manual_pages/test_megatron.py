"""The examples of docs/megatron.md."""

ELSEWHERE = {"-m rankmesh.megatron pretrain_gpt.py": "tests/drop_in/test_pretrain.py"}


def python_1(run):
    model = run(
        GPTModel=lambda _, pg_collection: (pg_collection.tp.size(), pg_collection.dp.size())
    )
    assert model["model"] == (2, 2)
