"""The code that each rank of megatron_step.py runs.

Import this module only after the fork, because importing Megatron starts CUDA.
"""

import dataclasses
from typing import Any

import torch
import torch.distributed as dist
from gpu_ranks import SIMULATED, ledger
from megatron.core import distributed, optimizer, parallel_state, tensor_parallel
from megatron.core.process_groups_config import ProcessGroupCollection
from megatron_model import LENGTH, forward_backward, gpt_model
from megatron_step import Layout, Outcome

import rankmesh

VOCABULARY, MICROBATCHES, STEPS = 64, 2, 3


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
    model = gpt_model(
        groups,
        VOCABULARY,
        hidden_size=32,
        hidden_dropout=0.1,
        attention_dropout=0.1,
        use_cpu_initialization=False,
        expert_model_parallel_size=layout.ep,
        num_moe_experts=experts,
        moe_token_dispatcher_type="alltoall",
        add_bias_linear=experts is None,
    ).cuda()
    config = model.config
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
    shape = (groups.dp.size() * MICROBATCHES, 1, LENGTH + 1)
    text = torch.randint(VOCABULARY, shape, generator=torch.Generator().manual_seed(0)).cuda()

    losses, before = [], {}
    for _ in range(STEPS):
        if SIMULATED:
            before = ledger()
        adam.zero_grad()
        own = forward_backward(groups, model, text)
        adam.step()
        if own:
            losses.append(torch.stack(own).mean().item())

    cost = {}
    if SIMULATED:
        after = ledger()
        cost = {name: after[name] - before[name] for name in ("launches", "calls", "bytes")}
        cost["communicators"] = len(after["made"])
    return Outcome(losses, sum(w.double().abs().sum().item() for w in model.parameters()), cost)
