"""After an update, vLLM's parameters are an ordinary load's, and its tokens are transformers'."""

import pytest
import torch
from asking_vllm import ask_workers, checksums, tokens
from tiny_models import greedy_tokens
from trainers import Rank

import rankmesh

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


def test_a_later_update_does_not_call_the_loader(server, trainer):
    trainer.run(Rank.connect, server.url)
    trainer.run(Rank.send, 1)
    ask_workers(server, "watch_loader")
    trainer.run(Rank.send, 2)
    assert ask_workers(server, "take_loader_calls") == [[], []]
    assert tokens(server) == greedy_tokens("llama", 2)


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
    with serving("falcon", "--tensor-parallel-size", 2) as server:
        trainer = start_trainer("falcon")
        trainer.run(Rank.connect, server.url)
        whole = check_updates(server, trainer, "falcon", checksums(server))
        assert {name.split(".")[-2] for name in whole} == {"query_key_value"}


@lengthy
@pytest.mark.parametrize(
    ("flags", "variables"), [([], {"VLLM_RELOAD_MODE": "layerwise"}), (["--enable-lora"], {})]
)
def test_without_slices_whole_tensors_go_through_the_loader_within_the_cap(
    serving, start_trainer, flags, variables
):
    cap = 400_000  # The model has 1.2 MB, and its largest tensor 154 kB.
    with serving("qwen2", "--tensor-parallel-size", 2, *flags, variables=variables) as server:
        trainer, ordinary_load = start_trainer("qwen2"), checksums(server)
        trainer.run(Rank.connect, server.url, buffer_bytes=cap)
        whole = check_updates(server, trainer, "qwen2", ordinary_load)
        assert "rankmesh sends whole tensors" in server.output()

        ask_workers(server, "watch_loader")
        trainer.run(Rank.send, 2)
        for calls in ask_workers(server, "take_loader_calls"):
            assert sum(map(len, calls)) == len(whole) > 20
            assert max(map(sum, calls)) <= cap // 2

        name = "model.layers.1.self_attn.k_proj.weight"
        for change, phrase in [(None, "do not fill all of"), (torch.ones(3, 3), "could not load")]:
            trainer.run(Rank.connect, server.url, {name: change}, buffer_bytes=cap)
            with pytest.raises(rankmesh.MismatchError, match=phrase):
                trainer.run(Rank.send, 1)

        assert "exceed half of buffer_bytes" not in server.output()
        trainer.run(Rank.connect, server.url, buffer_bytes=cap // 2)
        check_updates(server, trainer, "qwen2", ordinary_load)
        assert "needs model.embed_tokens.weight whole, and its 154112 bytes" in server.output()
