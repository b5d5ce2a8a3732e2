"""vLLM never answers from old weights, from a mixture of old and new ones, or from an old cache."""

import urllib.error
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from asking_vllm import checksums, complete, is_generating, is_paused, tokens, wait_for
from tiny_models import greedy_tokens
from trainers import Rank

import rankmesh

LAYER = "model.layers.1"


def cached_tokens(server):
    return (complete(server)["usage"]["prompt_tokens_details"] or {}).get("cached_tokens", 0)


def test_an_update_clears_the_prefix_cache(server, trainer):
    trainer.run(Rank.connect, server.url)
    for seed in (1, 2):
        trainer.run(Rank.send, seed, version=f"seed {seed}")
        assert [cached_tokens(server), cached_tokens(server)] == [0, 64]
        assert tokens(server) == greedy_tokens("llama", seed)
        assert server.ask("/weight_info") == {"weight_version": f"seed {seed}"}


def test_a_request_that_is_kept_through_an_update_uses_the_new_weights(server, trainer):
    trainer.run(Rank.connect, server.url)
    trainer.run(Rank.send, 1)
    assert tokens(server) == greedy_tokens("llama", 1)
    trainer.run(Rank.send, 1, requests="keep", resume=False)
    assert is_paused(server)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(tokens, server)
        trainer.run(Rank.send, 2, requests="keep")
        assert answer.result() == greedy_tokens("llama", 2)


def test_a_running_request_ends_on_the_old_weights(server, trainer):
    trainer.run(Rank.connect, server.url)
    trainer.run(Rank.send, 1)
    trainer.run(Rank.load, 2)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(complete, server, 50)
        wait_for(lambda: answer.done() or is_generating(server))
        trainer.run(Rank.send)
        assert answer.result()["choices"][0]["token_ids"] == greedy_tokens("llama", 1, 50)
    assert tokens(server) == greedy_tokens("llama", 2)


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({"model.norm.weight": None}, "do not fill all of model.norm.weight;"),
        # vLLM's own check accepts this one, since the other two parts of qkv_proj are there.
        ({f"{LAYER}.self_attn.k_proj.weight": None}, f"all of {LAYER}.self_attn.qkv_proj.weight;"),
        ({f"{LAYER}.mlp.gate.weight": torch.ones(3)}, rf"could not load .*{LAYER}\.mlp\.gate\b"),
        ({"model.norm.weight": torch.ones(3)}, "could not load"),
    ],
    ids=["missing", "part missing", "unknown", "wrong shape"],
)
def test_a_weight_that_is_not_updated_is_an_error(server, ordinary_load, trainer, changes, phrase):
    trainer.run(Rank.connect, server.url, changes)
    with pytest.raises(rankmesh.MismatchError, match=phrase):
        trainer.run(Rank.send, 1)
    assert is_paused(server)
    with pytest.raises(urllib.error.HTTPError, match="503"):
        tokens(server)

    trainer.run(Rank.connect, server.url)
    trainer.run(Rank.send, 0)
    assert checksums(server) == ordinary_load
    assert tokens(server) == greedy_tokens("llama", 0)


def test_a_weight_that_goes_missing_later_is_an_error(server, trainer):
    trainer.run(Rank.connect, server.url, {})
    trainer.run(Rank.send, 1)
    trainer.run(Rank.change, {"model.norm.weight": None})
    with pytest.raises(rankmesh.MismatchError, match=r"model\.norm\.weight"):
        trainer.run(Rank.send, 2)
    assert is_paused(server)


@pytest.mark.lengthy
def test_after_a_start_with_dummy_weights_a_missing_expert_is_an_error(serving, start_trainer):
    flags = ["--load-format", "dummy", "--tensor-parallel-size", 2, "--enable-expert-parallel"]
    with serving("qwen3_moe", *flags) as server:
        trainer = start_trainer("qwen3_moe")
        trainer.run(Rank.connect, server.url, {f"{LAYER}.mlp.experts.down_proj": None})
        with pytest.raises(rankmesh.MismatchError, match=rf"fill all of {LAYER}\S*w2_weight;"):
            trainer.run(Rank.send, 1)
        trainer.run(Rank.change, {})
        trainer.run(Rank.send, 1)
        assert tokens(server) == greedy_tokens("qwen3_moe", 1)
