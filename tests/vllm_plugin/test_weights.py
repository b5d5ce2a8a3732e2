"""After an update, vLLM's parameters are an ordinary load's, and its tokens are transformers'."""

import pytest
from asking_vllm import checksums, tokens
from tiny_models import greedy_tokens
from trainers import Rank

lengthy = pytest.mark.lengthy


def check_updates(server, trainer, kind, ordinary_load):
    """Sends other weights, and then those of the checkpoint. Returns the names that went whole."""
    assert greedy_tokens(kind, 1) != greedy_tokens(kind, 0)
    trainer.run(Rank.send, 1)
    assert tokens(server) == greedy_tokens(kind, 1)
    unchanged = {name for name, _ in checksums(server).items() & ordinary_load.items()}
    assert [name for name in unchanged if name.endswith(("weight", "bias"))] == []
    whole = trainer.run(Rank.send, 0)
    assert checksums(server) == ordinary_load
    assert tokens(server) == greedy_tokens(kind, 0)
    return whole


@pytest.mark.parametrize(("ranks", "tp"), [(1, 1), (3, 1), (4, 2)])
def test_shards_go_straight_into_a_dense_model_at_tp(
    server, ordinary_load, start_trainer, ranks, tp
):
    trainer = start_trainer(ranks=ranks, tp=tp)
    trainer.run(Rank.connect, server.url)
    assert check_updates(server, trainer, "llama", ordinary_load) == []


@lengthy
@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        ("qwen2", "--pipeline-parallel-size 2 --tensor-parallel-size 2"),
        ("qwen3_moe", "--tensor-parallel-size 2 --enable-expert-parallel"),
        ("gpt2", "--data-parallel-size 2"),
    ],
)
def test_shards_go_straight_into_other_models_and_layouts(serving, start_trainer, kind, flags):
    with serving(kind, *flags.split()) as server:
        trainer = start_trainer(kind)
        trainer.run(Rank.connect, server.url)
        assert check_updates(server, trainer, kind, checksums(server)) == []


@lengthy
def test_float32_weights_reach_a_bfloat16_model_as_its_loader_would_round_them(serving, trainer):
    with serving("llama", dtype="bfloat16") as server:
        ordinary_load = checksums(server)
        trainer.run(Rank.connect, server.url)
        trainer.run(Rank.send, 1)
        assert checksums(server) != ordinary_load
        assert trainer.run(Rank.send, 0) == []
        assert checksums(server) == ordinary_load


@lengthy
def test_only_the_tensors_that_have_no_slices_go_whole(serving, start_trainer):
    with serving("gpt_neox", "--tensor-parallel-size", 2) as server:
        trainer = start_trainer("gpt_neox")
        trainer.run(Rank.connect, server.url)
        whole = check_updates(server, trainer, "gpt_neox", checksums(server))
        assert {name.split(".")[-2] for name in whole} == {"query_key_value"}
