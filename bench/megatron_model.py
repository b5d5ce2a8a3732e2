"""A small Megatron GPTModel and its training pass, shared by a benchmark and tests/integration.

`groups` is always Megatron's own ProcessGroupCollection, which may come from `to_megatron()` or
from Megatron's initialiser.
"""

import megatron_on_cpu  # noqa: F401

# isort: split
from collections.abc import Callable
from typing import Any

import torch
from megatron.core.distributed import finalize_model_grads
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.models.gpt.gpt_model import GPTModel
from megatron.core.pipeline_parallel import schedules
from megatron.core.pipeline_parallel.p2p_communication import P2PCommunicator
from megatron.core.transformer.transformer_config import TransformerConfig

VOCABULARY, LENGTH, SAMPLES = 32, 8, 4


def gpt_model(groups: Any, vocabulary: int = VOCABULARY, **options: Any) -> Any:
    """Builds this rank's part of the model. `options` override fields of its TransformerConfig."""
    defaults = {
        "num_layers": 2,
        "hidden_size": 16,
        "num_attention_heads": 4,
        "hidden_dropout": 0,
        "attention_dropout": 0,
        "tensor_model_parallel_size": groups.tp.size(),
        "pipeline_model_parallel_size": groups.pp.size(),
        "pipeline_dtype": torch.float32,
        "use_cpu_initialization": True,
        "finalize_model_grads_func": finalize_model_grads,
    }
    config = TransformerConfig(**(defaults | options))
    return GPTModel(
        config,
        get_gpt_layer_local_spec(num_experts=config.num_moe_experts),
        vocabulary,
        LENGTH,
        pre_process=groups.pp.rank() == 0,
        post_process=groups.pp.rank() == groups.pp.size() - 1,
        share_embeddings_and_output_weights=True,
        pg_collection=groups,
    )


def forward_backward(
    groups: Any, model: Any, text: torch.Tensor, before_forward: Callable[[], object] = lambda: None
) -> Any:
    """Runs Megatron's schedule on this replica's share of `text`, which is the global batch.

    Returns the loss of each microbatch on the last pipeline stage, and an empty list on the others.
    """
    own = text.chunk(groups.dp.size())[groups.dp.rank()]
    positions = torch.arange(LENGTH)[None].to(text.device)
    mask = torch.ones(1, 1, LENGTH, LENGTH).triu(1).bool().to(text.device)

    def forward(samples: Any, model: Any) -> Any:
        before_forward()
        tokens = next(samples)
        output = model(tokens[:, :-1], positions, mask, labels=tokens[:, 1:].contiguous())
        return output, lambda losses: (losses.mean(), losses.mean().detach().clone())

    schedule, options = schedules.forward_backward_no_pipelining, {}
    if groups.pp.size() > 1:
        schedule = schedules.forward_backward_pipelining_without_interleaving
        options["p2p_communicator"] = P2PCommunicator(groups.pp, model.config)
    model.zero_grad_buffer()
    return schedule(
        forward_step_func=forward,
        data_iterator=iter(own),
        model=model,
        num_microbatches=len(own),
        seq_length=LENGTH,
        micro_batch_size=1,
        pg_collection=groups,
        **options,
    )
