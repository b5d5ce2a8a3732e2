"""On to_megatron() alone: trains with the distributed optimizer, and saves or loads a checkpoint.

usage: megatron_checkpoint.py save|load FOLDER EXPERTS. Prints the losses of two further steps.
"""

import json
import sys

import megatron_on_cpu  # noqa: F401

# isort: split
import torch
from megatron.core import dist_checkpointing, distributed, optimizer, parallel_state
from megatron.core.tensor_parallel import model_parallel_cuda_manual_seed
from megatron_model import LENGTH, SAMPLES, forward_backward, gpt_model

import rankmesh

action, folder, experts = sys.argv[1], sys.argv[2], int(sys.argv[3]) or None


def build(pgs, groups):
    parallel_state._set_global_memory_buffer()
    model_parallel_cuda_manual_seed(1, tp_rank=pgs.tp.rank(), ep_rank=pgs.ep.rank(), etp_rank=0)
    torch.manual_seed(action == "load")
    model = gpt_model(
        groups,
        expert_model_parallel_size=pgs.ep.size(),
        num_moe_experts=experts,
        moe_token_dispatcher_type="alltoall",
        add_bias_linear=experts is None,
    )
    sharded = distributed.DistributedDataParallelConfig(use_distributed_optimizer=True)
    model = distributed.DistributedDataParallel(model.config, sharded, model, pg_collection=groups)
    options = optimizer.OptimizerConfig(lr=0.01, use_distributed_optimizer=True)
    return model, optimizer.get_megatron_optimizer(options, [model], pg_collection=groups)


def step(pgs, groups, model, adam):
    text = (torch.arange(LENGTH + 1) + torch.arange(SAMPLES).view(-1, 1, 1)) % 8
    adam.zero_grad()
    losses = forward_backward(groups, model, text)
    adam.step()
    loss = torch.stack(losses).mean() if losses else torch.zeros(())
    pgs.dp.all_reduce(loss, "avg")
    return loss.item()


def state_of(groups, model, adam, is_loading):
    # This form gathers the optimizer's state over the Gloo groups.
    metadata = {
        "dp_cp_group": groups.dp_cp,
        "distrib_optim_sharding_type": "fully_reshardable",
        "distrib_optim_fully_reshardable_mem_efficient": True,
    }
    weights = model.module.sharded_state_dict(metadata=metadata)
    return {
        "model": weights,
        "adam": adam.sharded_state_dict(weights, is_loading, metadata=metadata),
    }


with rankmesh.init() as pgs:
    groups = pgs.to_megatron()
    model, adam = build(pgs, groups)
    # With torch's Adam, Megatron can load only into an optimizer that has taken a step.
    for _ in range(2 if action == "save" else 1):
        step(pgs, groups, model, adam)
    if action == "save":
        dist_checkpointing.save(state_of(groups, model, adam, False), folder)
        assert pgs.dp_cp.cpu().trace()
    else:
        state = dist_checkpointing.load(state_of(groups, model, adam, True), folder)
        model.module.load_state_dict(state["model"])
        adam.load_state_dict(state["adam"])
        # It then gives all weights one step counter, which each of them would advance.
        for part in adam.chained_optimizers:
            for own in part.optimizer.state.values():
                own["step"] = own["step"].clone()
    losses = [step(pgs, groups, model, adam) for _ in range(2)]
    if pgs.rank() == pgs.world_size() - 1:
        print("RESULT", json.dumps(losses))
