"""A mistake in the set-up gets an error that names it, on every rank."""

import os
import socket
import subprocess
import sys

import pytest
import torch
import vllm_jobs
from asking_vllm import is_paused, tokens
from tiny_models import greedy_tokens
from trainers import Rank

import rankmesh
from rankmesh.vllm import WeightSender

lengthy = pytest.mark.lengthy


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"servers": "127.0.0.1:8000"}, "looks like http://HOST:PORT"),
        ({"servers": "http://127.0.0.1:port"}, "looks like http://HOST:PORT"),
        ({"servers": 8000}, "a server is a URL, a vllm.LLM or .*, and not 8000"),
        ({"servers": []}, "`servers` is empty"),
        ({"servers": ["http://127.0.0.1:1", "http://127.0.0.1:1/"]}, "the same server twice"),
        ({"timeout": 0}, "`timeout` must be a positive time"),
        ({"buffer_bytes": 0}, "`buffer_bytes` must be positive"),
        ({"group": "world"}, "`group` must be a process group"),
        ({"weights": {}}, "no weights to send"),
        ({"weights": {"w": "text"}}, 'cannot send the weight "w"'),
        ({"address": "29600"}, "HOST:PORT"),
    ],
)
def test_a_bad_argument_is_refused(options, phrase, port):
    good = {"weights": {"w": torch.ones(1)}, "servers": f"http://127.0.0.1:{port}", "timeout": 60}
    with pytest.raises(rankmesh.Error, match=phrase):
        WeightSender(**good | {"address": f"127.0.0.1:{port}"} | options)


def test_an_address_that_is_taken_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(rankmesh.SetupError, match="which is in use"):
            WeightSender({"w": torch.ones(1)}, f"http://{address}", address=address, timeout=60)


def test_a_server_that_never_starts_is_named(trainer, port):
    url = f"http://127.0.0.1:{port}"
    with pytest.raises(rankmesh.TimeoutError, match=f"vLLM at {url} did not answer within 2 s"):
        trainer.run(Rank.connect, url, timeout=2)


def test_a_refused_update_leaves_the_server_running(server, trainer):
    trainer.run(Rank.connect, server.url)
    trainer.run(Rank.send, 1)
    with pytest.raises(rankmesh.ArgumentError, match="`requests` must be one of"):
        trainer.run(Rank.send, 2, requests="drop")
    with pytest.raises(rankmesh.ArgumentError, match="`version` must be a str"):
        trainer.run(Rank.send, 2, version=2)
    trainer.run(Rank.close)
    with pytest.raises(rankmesh.AbortedError, match="has been closed"):
        trainer.run(Rank.send, 2)
    with pytest.raises(rankmesh.SetupError, match="vLLM runs on cpu and the trainer on cuda"):
        trainer.run(Rank.connect, server.url, device="cuda")
    assert not is_paused(server)
    assert tokens(server) == greedy_tokens("llama", 1)


def set_secret(_rank, secret):
    os.environ["RANKMESH_SECRET"] = secret


def test_a_secret_that_the_server_lacks_is_refused(server, trainer):
    trainer.run(set_secret, "only the trainer has this one")
    with pytest.raises(rankmesh.SetupError, match="RANKMESH_SECRET"):
        trainer.run(Rank.connect, server.url)
    assert not is_paused(server)


@lengthy
@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"engine": ()}, 'weight_transfer_config is {"backend": "rankmesh"}'),
        ({"variables": {"VLLM_SERVER_DEV_MODE": "0"}}, "VLLM_SERVER_DEV_MODE=1"),
    ],
)
def test_a_server_that_was_not_started_for_updates_is_refused(serving, trainer, options, phrase):
    with serving("llama", **options) as server, pytest.raises(rankmesh.SetupError, match=phrase):
        trainer.run(Rank.connect, server.url)


def python(program, variables):
    command = [sys.executable, "-c", program]
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=600)


SUPPORTED = "supports vLLM 0.36, but this is vLLM {}; install a supported release"


@lengthy
def test_another_release_is_refused_only_once_the_engine_is_chosen():
    program = """
import sys, vllm.plugins
vllm.__version__ = "0.37.1"
vllm.plugins.load_general_plugins()
print("rankmesh" in sys.modules)
from vllm.config import WeightTransferConfig
from vllm.distributed.weight_transfer import WeightTransferEngineFactory as factory
factory.create_engine(WeightTransferConfig(backend="rankmesh"), None, None, None)"""
    result = python(program, vllm_jobs.environment())
    assert result.stdout.endswith("False\n")
    assert SUPPORTED.format("0.37.1") in result.stderr.splitlines()[-1]


def test_a_release_without_the_interface_gets_a_warning_and_keeps_running(tmp_path):
    (tmp_path / "vllm.py").write_text("__version__ = '0.9.2'")
    program = f"""
import importlib.metadata, sys
sys.path.insert(0, {str(tmp_path)!r})
importlib.metadata.entry_points(group="vllm.general_plugins")["rankmesh"].load()()"""
    result = python(program, None)
    assert result.returncode == 0
    assert SUPPORTED.format("0.9.2") in result.stderr


@lengthy
def test_vllm_has_the_private_names_that_we_use():
    program = """
from private_names import lost_names, names_of
print(len(names_of("vllm")), lost_names(names_of("vllm")))"""
    variables = vllm_jobs.environment()
    variables["PYTHONPATH"] += f":{vllm_jobs.HERE.parent}/tests"
    assert python(program, variables).stdout.endswith("2 []\n")
