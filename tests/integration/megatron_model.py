"""A small GPTModel on to_megatron()'s groups, and one pass of it through Megatron's schedule."""

import megatron_on_cpu  # noqa: F401

# isort: split
import torch
from megatron.core.distributed import finalize_model_grads
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.models.gpt.gpt_model import GPTModel
from megatron.core.pipeline_parallel import schedules
from megatron.core.pipeline_parallel.p2p_communication import P2PCommunicator
from megatron.core.transformer.transformer_config import TransformerConfig

VOCABULARY, LENGTH, SAMPLES = 32, 8, 4


def gpt_model(pgs, groups, vocabulary=VOCABULARY, num_attention_heads=4, **options):
    """`options` go to its TransformerConfig."""
    config = TransformerConfig(
        num_layers=2,
        hidden_size=16,
        num_attention_heads=num_attention_heads,
        hidden_dropout=0,
        attention_dropout=0,
        tensor_model_parallel_size=pgs.tp.size(),
        pipeline_model_parallel_size=pgs.pp.size(),
        pipeline_dtype=torch.float32,
        use_cpu_initialization=True,
        finalize_model_grads_func=finalize_model_grads,
        **options,
    )
    return GPTModel(
        config,
        get_gpt_layer_local_spec(num_experts=config.num_moe_experts),
        vocabulary,
        LENGTH,
        pre_process=pgs.is_first_stage(),
        post_process=pgs.is_last_stage(),
        share_embeddings_and_output_weights=True,
        pg_collection=groups,
    )


def forward_backward(pgs, groups, model, text, before_forward=lambda: None):
    """On this replica's share of `text`. The last stage gets each microbatch's loss."""
    own = text.chunk(pgs.dp.size())[pgs.dp.rank()]
    mask = torch.ones(1, 1, LENGTH, LENGTH).triu(1).bool()

    def forward(samples, model):
        before_forward()
        tokens = next(samples)
        output = model(tokens[:, :-1], torch.arange(LENGTH)[None], mask, labels=tokens[:, 1:])
        return output, lambda losses: (losses.mean(), losses.mean().detach().clone())

    schedule, options = schedules.forward_backward_no_pipelining, {}
    if pgs.pp.size() > 1:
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
