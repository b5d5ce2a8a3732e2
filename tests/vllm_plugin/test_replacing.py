"""Either side may die or freeze, and be replaced."""

import os
import signal

import pytest
from asking_vllm import ask_workers, checksums, is_paused, tokens
from tiny_models import greedy_tokens
from trainers import Rank

import rankmesh

lengthy = pytest.mark.lengthy
# For waits that are meant to run out. The steps before them take a small part of it.
SHORT_S = 30


def test_a_server_outlives_its_trainer_and_takes_another_at_the_same_address(
    server, trainer, start_trainer
):
    trainer.run(Rank.connect, server.url)
    trainer.run(Rank.send, 1)
    trainer.kill()
    assert tokens(server) == greedy_tokens("llama", 1)

    successor = start_trainer(ranks=3, address=trainer.address)
    successor.run(Rank.connect, server.url)
    successor.run(Rank.send, 2)
    assert tokens(server) == greedy_tokens("llama", 2)


def leave_an_update_open(server):
    server.ask("/pause", {})
    server.ask("/start_weight_update", {})


@pytest.mark.parametrize(
    "loss", ["killed", "killed between calls", pytest.param("frozen", marks=lengthy)]
)
def test_a_trainer_that_is_lost_in_an_update_leaves_the_server_paused_for_the_next(
    server, ordinary_load, trainer, start_trainer, loss
):
    trainer.run(Rank.connect, server.url, **({"timeout": SHORT_S} if loss == "frozen" else {}))
    trainer.run(Rank.send, 1)
    if loss == "killed between calls":
        leave_an_update_open(server)
        trainer.kill()
    else:
        trainer.start(
            Rank.send_and_signal, 2, signal.SIGKILL if loss == "killed" else signal.SIGSTOP
        )
        trainer.wait_until_stopped()
    assert is_paused(server)

    successor = start_trainer()
    successor.run(Rank.connect, server.url)
    successor.run(Rank.send, 0)
    assert checksums(server) == ordinary_load
    assert tokens(server) == greedy_tokens("llama", 0)


def test_a_trainer_that_has_been_displaced_is_told_so(server, trainer, start_trainer):
    other = start_trainer()
    trainer.run(Rank.connect, server.url)
    other.run(Rank.connect, server.url)
    other.run(Rank.send, 1)
    with pytest.raises(rankmesh.PeerError, match="another trainer has connected"):
        trainer.run(Rank.send, 2)
    trainer.run(Rank.close)
    assert tokens(server) == greedy_tokens("llama", 1)
    other.run(Rank.send, 2)
    assert tokens(server) == greedy_tokens("llama", 2)


@lengthy
def test_a_server_that_dies_is_named_and_replaced_while_another_keeps_running(
    server, serving, trainer, port
):
    url = f"http://127.0.0.1:{port}"
    trainer.start(Rank.connect, [server.url, url])  # It waits for the second server to start.
    with serving("llama", port=port) as first:
        assert trainer.outcomes() == [None, None]
        trainer.run(Rank.send, 1)
        assert tokens(server) == tokens(first) == greedy_tokens("llama", 1)
        [worker] = ask_workers(first, "process_id")
        with pytest.raises(rankmesh.PeerError, match=f"vLLM at {url} failed to receive") as caught:
            trainer.run(Rank.send_and_signal, 2, signal.SIGKILL, int(worker))
        assert server.url not in str(caught.value)

    trainer.start(Rank.send, 2)
    with serving("llama", port=port) as second:
        assert trainer.outcomes() == [[], []]
        assert tokens(server) == tokens(second) == greedy_tokens("llama", 2)

    with pytest.raises(rankmesh.PeerError, match=f"vLLM at {url} .* cannot be reached"):
        trainer.run(Rank.send, 1)
    assert tokens(server) == greedy_tokens("llama", 2)


@lengthy
@pytest.mark.parametrize("when", ["between updates", "in an update"])
def test_a_frozen_worker_ends_the_update_at_the_timeout(server, trainer, when):
    trainer.run(Rank.connect, server.url, timeout=SHORT_S)
    trainer.run(Rank.send, 1)
    worker = int(ask_workers(server, "process_id")[1])
    command = (Rank.send_and_signal, 2, signal.SIGSTOP, worker)
    if when == "between updates":
        os.kill(worker, signal.SIGSTOP)
        command = (Rank.send, 2)
    try:
        with pytest.raises(rankmesh.TimeoutError, match=f"vLLM at {server.url} did not answer"):
            trainer.run(*command)
    finally:
        os.kill(worker, signal.SIGCONT)
    trainer.run(Rank.send, 2)
    assert tokens(server) == greedy_tokens("llama", 2)
