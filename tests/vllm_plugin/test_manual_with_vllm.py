"""The examples of docs/vllm.md, as they stand there but for their addresses."""

import os
import re
import shlex
import statistics
import subprocess
import sys

import pytest
import torch
import vllm_jobs
from asking_vllm import tokens
from framework_jobs import LIMIT_S
from ports import reserved_port
from tiny_models import NEW_TOKENS, PROMPT, greedy_tokens
from trainers import Rank, import_vllm

import rankmesh

lengthy = pytest.mark.lengthy
ROOT = vllm_jobs.HERE.parent
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def example(language, number, **addresses):
    page = (ROOT / "docs/vllm.md").read_text()
    text = re.findall(rf"^```{language}\n(.*?)^```", page, re.M | re.S)[number - 1]
    originals = {"url": "http://node2:8000", "address": "node1:29600", "joint": "node1:29601"}
    for name, address in addresses.items():
        text = text.replace(originals[name], address)
    return text


def execute(rank, code, **names):
    """Each training step takes the weights of the next seed. Returns what the steps were given."""
    given = []

    def train_step(_model, *arguments):
        given.extend(arguments)
        rank.load(next(seeds))

    seeds = iter([1, 2])
    names |= {"model": rank.model, "sender": rank.sender, "steps": 2}
    exec(code, names | {"rankmesh": rankmesh, "torch": torch, "train_step": train_step})
    return given


def test_updating_a_server(server, trainer):
    trainer.run(execute, example("python", 1, url=server.url, address=trainer.address))
    assert tokens(server) == greedy_tokens("llama", 2)
    assert server.ask("/weight_info") == {"weight_version": "1"}


def test_sending_again_to_a_server_that_has_lost_the_connection(server, trainer):
    trainer.run(Rank.connect, server.url)
    trainer.run(Rank.send, 2)
    trainer.run(Rank.load, 1)
    server.ask("/shutdown_weight_transfer_engine", {})
    trainer.run(execute, example("python", 2))
    assert tokens(server) == greedy_tokens("llama", 1)


@lengthy
def test_an_llm_as_a_job_of_its_own(checkpoint, trainer, port, tmp_path):
    setting = f"""
import vllm
name = {str(checkpoint("llama"))!r}
options = dict(skip_tokenizer_init=True, max_model_len=128, block_size=32, dtype="float32")
sampling = vllm.SamplingParams(temperature=0, max_tokens={NEW_TOKENS})
"""
    addresses = {"address": trainer.address, "joint": f"127.0.0.1:{port}"}
    with vllm_jobs.running(
        [sys.executable, "-c", setting + example("python", 3, **addresses)]
    ) as llm:
        answers = trainer.run(execute, example("python", 4, **addresses), prompt=PROMPT)
        assert answers == [greedy_tokens("llama", 0), greedy_tokens("llama", 1)]
        assert llm.process.wait(LIMIT_S) == 0, llm.output()


@lengthy
def test_vllms_interface_for_trainers(server, trainer):
    trainer.run(import_vllm)
    for seed in (1, 2):
        trainer.run(Rank.load, seed)
        trainer.run(execute, example("python", 5, url=server.url, address=trainer.address))
        assert tokens(server) == greedy_tokens("llama", seed)


@pytest.fixture
def models():
    """The variables under which the pretrained model is found without a network."""
    variables = {"HF_HOME": os.environ.get("HF_HOME", f"{os.environ['RANKMESH_CACHE']}/models")}
    fetch = f"""
from huggingface_hub import snapshot_download
snapshot_download({MODEL!r}, allow_patterns=["*.json", "*.txt", "model.safetensors"])"""
    options = {"capture_output": True, "text": True, "timeout": LIMIT_S}
    fetched = subprocess.run([sys.executable, "-c", fetch], env=os.environ | variables, **options)
    if fetched.returncode != 0 and "huggingface_hub.errors" in fetched.stderr:
        pytest.skip(f"the Hugging Face hub does not give {MODEL} here: {fetched.stderr[-300:]}")
    assert fetched.returncode == 0, fetched.stderr
    return variables


@lengthy
def test_the_rl_loop_raises_the_reward_of_vllms_answers(models, port):
    serve = ["env", *shlex.split(example("sh", 1).replace("\\\n", ""))]
    serve += ["--host", "127.0.0.1", "--port", str(port), "--max-model-len", "128"]
    serve += ["--dtype", "float32", "--block-size", "32"]  # Many CPUs are slow at bfloat16.
    with vllm_jobs.started(serve, port, models) as server, reserved_port() as own:
        torchrun, *arguments = shlex.split(example("sh", 2).replace(":8000", f":{port}"))
        command = [torchrun, "--standalone", "--local-addr", "127.0.0.1", *arguments]
        command += ["--address", f"127.0.0.1:{own}"]
        with vllm_jobs.running(command, models, folder=ROOT) as loop:
            assert loop.process.wait(3 * LIMIT_S) == 0, loop.output()
            print(output := loop.output())
        rewards = list(map(float, re.findall(r"step \d+: reward (\S+),", output)))
        assert server.ask("/weight_info") == {"weight_version": str(len(rewards))}
    assert statistics.mean(rewards[-2:]) > statistics.mean(rewards[:2]) + 0.15
