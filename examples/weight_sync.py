"""Trains a pretrained language model under FSDP2, and moves it to a tensor-parallel copy.

usage: rankmesh run weight_sync.yaml -- python weight_sync.py [MODEL]

MODEL is a model of the Llama family, given as a folder or as a name on the Hugging Face hub. The
script needs the transformers package.
"""

import sys

import torch
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedModel
from transformers.utils.logging import disable_progress_bar

import rankmesh

NAME = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M"
TEXT = "The trainer and the generator hold the same weights in different layouts."


def fully_sharded(pgs: rankmesh.ProcessGroupCollection) -> PreTrainedModel:
    model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32).to(pgs.device())
    mesh = pgs.device_mesh("dp")
    for module in [*model.model.layers, model]:
        fully_shard(module, mesh=mesh)
    return model


def tensor_parallel(pgs: rankmesh.ProcessGroupCollection) -> PreTrainedModel:
    """Builds the generator's model, whose weights are random until the first move."""
    config = AutoConfig.from_pretrained(NAME)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32).to(pgs.device())
    columns = [f"self_attn.{x}_proj" for x in "qkv"] + ["mlp.gate_proj", "mlp.up_proj"]
    styles = {name: ColwiseParallel() for name in columns}
    styles |= {name: RowwiseParallel() for name in ("self_attn.o_proj", "mlp.down_proj")}
    for layer in model.model.layers:
        parallelize_module(layer, pgs.device_mesh("tp"), styles, src_data_rank=None)
    return model


disable_progress_bar()
with rankmesh.init() as pgs:
    trains = pgs.mesh("trainer").has("world")
    model = fully_sharded(pgs.mesh("trainer")) if trains else tensor_parallel(pgs.mesh("generator"))
    tokens = AutoTokenizer.from_pretrained(NAME)(TEXT, return_tensors="pt").input_ids.to(
        pgs.device()
    )

    move = pgs.world.plan_reshard(model if trains else {}, {} if trains else model, strict=True)

    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(2):
        if trains and step > 0:
            model(tokens, labels=tokens).loss.backward()
            optimizer.step()
        move.run()

        with torch.no_grad():
            output = model(tokens, labels=tokens)
        trainers_logits = output.logits.clone()
        pgs.world.broadcast(trainers_logits, 0)
        torch.testing.assert_close(output.logits, trainers_logits, atol=1e-3, rtol=0)
        if pgs.rank() == pgs.world_size() - 1:
            print(
                f"step {step}: received {move.bytes_received / 1e6:.0f} MB, "
                f"the logits match, and the generator's loss is {output.loss:.3f}"
            )
