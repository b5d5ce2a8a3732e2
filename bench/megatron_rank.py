"""One rank of megatron_step.py. Importing Megatron starts CUDA, so import this after the fork."""

import dataclasses
from typing import Any

import torch
import torch.distributed as dist
from gpu_ranks import SIMULATED, ledger
from megatron.core import distributed, optimizer, parallel_state, tensor_parallel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.models.gpt.gpt_model import GPTModel
from megatron.core.pipeline_parallel import schedules
from megatron.core.pipeline_parallel.p2p_communication import P2PCommunicator
from megatron.core.process_groups_config import ProcessGroupCollection
from megatron.core.transformer.transformer_config import TransformerConfig
from megatron_step import Layout, Outcome

import rankmesh

VOCABULARY, LENGTH, MICROBATCHES, STEPS = 64, 8, 2, 3


def run_rank(contender: str, layout: Layout) -> Outcome:
    if contender == "megatron":
        dist.init_process_group("nccl")
        parallel_state.initialize_model_parallel(
            layout.tp, layout.pp, expert_model_parallel_size=layout.ep
        )
        outcome = _train(layout, ProcessGroupCollection.use_mpu_process_groups())
        dist.destroy_process_group()
        return outcome
    spec = {"runtime": {"device": "cuda", "share_communicators": "shared" in contender}}
    with rankmesh.init(spec, **dataclasses.asdict(layout)) as pgs:
        parallel_state._set_global_memory_buffer()
        return _train(layout, pgs.to_megatron())


def _build(layout: Layout, groups: Any) -> Any:
    experts = 4 if layout.ep > 1 else None
    tensor_parallel.model_parallel_cuda_manual_seed(
        groups.pp.rank() + 1,
        tp_rank=groups.tp.rank(),
        ep_rank=groups.ep.rank(),
        etp_rank=groups.expt_tp.rank(),
    )
    config = TransformerConfig(
        num_layers=2,
        hidden_size=32,
        num_attention_heads=4,
        tensor_model_parallel_size=layout.tp,
        pipeline_model_parallel_size=layout.pp,
        expert_model_parallel_size=layout.ep,
        num_moe_experts=experts,
        moe_token_dispatcher_type="alltoall",
        add_bias_linear=experts is None,
        pipeline_dtype=torch.float32,
        finalize_model_grads_func=distributed.finalize_model_grads,
    )
    model = GPTModel(
        config,
        get_gpt_layer_local_spec(num_experts=experts),
        VOCABULARY,
        LENGTH,
        pre_process=groups.pp.rank() == 0,
        post_process=groups.pp.rank() == layout.pp - 1,
        share_embeddings_and_output_weights=True,
        pg_collection=groups,
    ).cuda()
    sharded = distributed.DistributedDataParallelConfig(
        use_distributed_optimizer=True, overlap_grad_reduce=True
    )
    model = distributed.DistributedDataParallel(config, sharded, model, pg_collection=groups)
    config.no_sync_func = model.no_sync
    return model


def _train(layout: Layout, groups: Any) -> Outcome:
    model = _build(layout, groups)
    adam = optimizer.get_megatron_optimizer(
        optimizer.OptimizerConfig(lr=0.01, use_distributed_optimizer=True),
        [model],
        use_gloo_process_groups=False,
        pg_collection=groups,
    )
    generator = torch.Generator().manual_seed(groups.dp.rank())
    text = torch.randint(VOCABULARY, (MICROBATCHES, 1, LENGTH + 1), generator=generator).cuda()
    positions = torch.arange(LENGTH).cuda()[None]
    mask = torch.ones(1, 1, LENGTH, LENGTH).triu(1).bool().cuda()

    def forward(samples: Any, model: Any) -> Any:
        tokens = next(samples)
        output = model(tokens[:, :-1], positions, mask, labels=tokens[:, 1:].contiguous())
        return output, lambda losses: (losses.mean(), losses.mean().detach().clone())

    losses, before = [], {}
    for _ in range(STEPS):
        before = ledger() if SIMULATED else {}
        model.zero_grad_buffer()
        adam.zero_grad()
        own = schedules.forward_backward_pipelining_without_interleaving(
            forward_step_func=forward,
            data_iterator=iter(text),
            model=model,
            num_microbatches=MICROBATCHES,
            seq_length=LENGTH,
            micro_batch_size=1,
            p2p_communicator=P2PCommunicator(groups.pp, model.config),
            pg_collection=groups,
        )
        adam.step()
        losses += [torch.stack(own).mean().item()] if own else []

    cost = {}
    if SIMULATED:
        after = ledger()
        cost = {name: after[name] - before[name] for name in ("launches", "calls", "bytes")}
        cost["communicators"] = len(after["made"])
    return Outcome(losses, sum(w.double().abs().sum().item() for w in model.parameters()), cost)
