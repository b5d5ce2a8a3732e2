"""The other ways in which a trainer can give its weights, its ranks and its vLLM."""

import functools
import json
import sys
from pathlib import Path

import pytest
import torch.distributed as dist
import vllm_jobs
from asking_vllm import tokens
from framework_jobs import LIMIT_S
from tiny_models import greedy_tokens
from trainers import import_vllm

import rankmesh

lengthy = pytest.mark.lengthy


def send_over_a_rankmesh_group(rank, url, address):
    with rankmesh.join_jobs(address, ["trainer"], "trainer", device="cpu") as pgs:
        rank.connect(url, group=pgs.world)
        rank.send(1)
        rank.close()


def test_the_trainers_ranks_may_be_a_rankmesh_group(server, trainer, port):
    server.ask("/weight_checker", {"action": "reset"})
    trainer.run(send_over_a_rankmesh_group, server.url, f"127.0.0.1:{port}")
    assert tokens(server) == greedy_tokens("llama", 1)


def send_through_the_factory(rank, url, source="local", client="http"):
    from vllm.distributed.weight_transfer import WeightTransferTrainerFactory, base, clients

    from rankmesh.vllm.trainer_engine import RankmeshTrainerInitInfo

    class FullSource(base.WeightSource):
        @functools.cached_property
        def metadata(self):
            return base.ModuleSource(rank.model).metadata

    class LocalSource(FullSource):
        def iter_local(self):
            return base.ModuleSource(rank.model).iter_local()

    rank.load(2)
    rank.model.reshard()
    http = clients.HTTPVLLMWeightSyncClient(url)
    engine = WeightTransferTrainerFactory.trainer_init(
        RankmeshTrainerInitInfo(rank.address, rank=dist.get_rank()),
        client=http if client == "http" else clients.RayVLLMWeightSyncClient([]),
        source=LocalSource() if source == "local" else FullSource(),
    )
    engine.send_weights()
    engine.shutdown()


@lengthy
def test_a_weight_source_must_give_its_local_shards(server, start_trainer):
    server.ask("/weight_checker", {"action": "reset"})
    trainer = start_trainer(ranks=3)
    trainer.run(import_vllm)
    with pytest.raises(rankmesh.ArgumentError, match="implements iter_local"):
        trainer.run(send_through_the_factory, server.url, source="full")
    with pytest.raises(rankmesh.ArgumentError, match="gives no way to clear vLLM's caches"):
        trainer.run(send_through_the_factory, server.url, client="ray")
    trainer.run(send_through_the_factory, server.url)
    assert tokens(server) == greedy_tokens("llama", 2)


@lengthy
def test_an_llm_may_live_in_the_trainer(checkpoint, port):
    program = Path(__file__).with_name("llm_in_trainer.py")
    command = [sys.executable, str(program), str(checkpoint("llama")), f"127.0.0.1:{port}"]
    with vllm_jobs.running(command) as job:
        assert job.process.wait(LIMIT_S) == 0, job.output()
        answers = json.loads(job.output().partition("ANSWERS")[2].splitlines()[0])
    assert answers == [greedy_tokens("llama", seed) for seed in (0, 1, 2)]
