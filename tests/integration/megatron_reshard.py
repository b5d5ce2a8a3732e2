"""Moves a GPTModel from tp 2 x pp 2 to tp 4 and back, on 4 ranks, beside Megatron's checkpoints.

usage: megatron_reshard.py dense|gated|experts FOLDER
"""

import sys

import megatron_on_cpu  # noqa: F401

# isort: split
import torch
from megatron.core import dist_checkpointing, parallel_state
from megatron.core.tensor_parallel import model_parallel_cuda_manual_seed
from megatron_model import gpt_model

import rankmesh

kind, folder = sys.argv[1:]
OPTIONS = {
    "dense": {},
    "gated": {"gated_linear_unit": True, "num_attention_heads": 8, "num_query_groups": 4},
    "experts": {"gated_linear_unit": True, "num_moe_experts": 4, "add_bias_linear": False},
}[kind]


class Model:
    def __init__(self, pgs):
        groups, tp = pgs.to_megatron(), pgs.tp
        model_parallel_cuda_manual_seed(1, tp_rank=tp.rank(), ep_rank=0, etp_rank=tp.rank())
        # Megatron pads the vocabulary to a multiple of tp.
        self.module = gpt_model(groups, vocabulary=30 if tp.size() == 2 else 32, **OPTIONS)
        self.metadata = {"dp_cp_group": groups.dp_cp}

    def shards(self):
        return self.module.sharded_state_dict(metadata=self.metadata)

    def bits(self):
        return [x.detach().view(torch.int32).tolist() for x in self.module.parameters()]

    def scramble(self):
        for parameter in self.module.parameters():
            parameter.data = torch.randn_like(parameter)

    def save(self):
        dist_checkpointing.save(self.shards(), folder)

    def load(self):
        self.module.load_state_dict(dist_checkpointing.load(self.shards(), folder))


with (
    rankmesh.init(tp=2, pp=2, device="cpu") as training,
    rankmesh.init(tp=4, device="cpu") as serving,
):
    parallel_state._set_global_memory_buffer()
    trainer, server, loaded = Model(training), Model(serving), Model(serving)
    there = training.world.plan_reshard(trainer.module, server.module, strict=True)
    back = training.world.plan_reshard(server.shards, trainer.shards())

    torch.manual_seed(training.rank())
    trainer.scramble()
    trainer.save()
    trainer.load()  # Replicas now agree.
    loaded.load()
    original = trainer.bits()

    server.scramble()
    there.run()
    assert server.bits() == loaded.bits()
    trainer.scramble()
    back.run()
    assert trainer.bits() == original
print("done")
