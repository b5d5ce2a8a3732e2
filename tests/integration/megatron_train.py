"""Trains Megatron's GPTModel on the groups of $RANKMESH_SPEC, and prints each step's loss.

With an argument, that rank stalls inside the pipeline schedule, and the others print the verdict.
"""

import json
import os
import sys
import time
import zlib

import megatron_on_cpu  # noqa: F401

# isort: split
import torch
from megatron.core import parallel_state
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig
from megatron.core.tensor_parallel import model_parallel_cuda_manual_seed
from megatron_model import LENGTH, SAMPLES, VOCABULARY, forward_backward, gpt_model

import rankmesh


def set_weights(model, pgs):
    """The same whole model for every layout, of which each rank keeps its shard."""
    for name, weight in model.named_parameters():
        name = name.replace("output_layer", "embedding.word_embeddings")
        name = name.replace("layers.0", f"layers.{pgs.pp.rank()}")
        if weight.dim() < 2:
            continue
        dim = weight.partition_dim if getattr(weight, "tensor_model_parallel", False) else None
        shape = [size * (pgs.tp.size() if i == dim else 1) for i, size in enumerate(weight.shape)]
        whole = 0.3 * torch.randn(
            shape, generator=torch.Generator().manual_seed(zlib.crc32(name.encode()))
        )
        weight.data.copy_(whole if dim is None else whole.chunk(pgs.tp.size(), dim)[pgs.tp.rank()])


def build_model(pgs, groups):
    model = gpt_model(groups)
    set_weights(model, pgs)
    return DistributedDataParallel(
        model.config, DistributedDataParallelConfig(), model, pg_collection=groups
    )


def train(pgs, stalling_rank):
    parallel_state._set_global_memory_buffer()
    model_parallel_cuda_manual_seed(1, tp_rank=pgs.tp.rank(), ep_rank=0, etp_rank=0)
    groups = pgs.to_megatron()
    model = build_model(pgs, groups)
    text = torch.randint(
        VOCABULARY, (SAMPLES, 1, LENGTH + 1), generator=torch.Generator().manual_seed(1)
    )

    def stall():
        if step == 1 and pgs.rank() == stalling_rank:
            time.sleep(12)
            os._exit(0)

    for step in range(4):
        if step == 1 and stalling_rank is not None:
            pgs.world.barrier()
            pgs.set_timeout(3)
        losses = forward_backward(groups, model, text, stall)
        for weight in model.parameters():
            weight.data -= 0.1 * weight.main_grad
        if pgs.is_last_stage():
            pgs.dp.all_reduce(loss := torch.stack(losses).mean(), "avg")
            yield loss.item()


with rankmesh.init() as pgs:
    try:
        print("RESULT", json.dumps(list(train(pgs, int(sys.argv[1]) if sys.argv[1:] else None))))
    except rankmesh.CommunicationError as error:
        print("RESULT", json.dumps([error.verdict.cause, error.verdict.culprits]))
    assert not parallel_state.model_parallel_is_initialized()
