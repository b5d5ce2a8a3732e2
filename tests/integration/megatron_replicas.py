"""Trains a GPTModel with the distributed optimizer, and flips a bit in each weight of one rank.

With ep above 1, the model has experts.
"""

import megatron_on_cpu  # noqa: F401

# isort: split
import pytest
import torch
from megatron.core import distributed, optimizer, parallel_state
from megatron.core.tensor_parallel import model_parallel_cuda_manual_seed
from megatron_model import LENGTH, SAMPLES, forward_backward, gpt_model

import rankmesh


def trained_model(pgs, groups):
    torch.manual_seed(0)
    experts = {
        "num_moe_experts": 4,
        "expert_model_parallel_size": pgs.ep.size(),
        "expert_tensor_parallel_size": 1,
        "moe_token_dispatcher_type": "alltoall",
        "add_bias_linear": False,
        "sequence_parallel": False,
    }
    model = gpt_model(groups, gated_linear_unit=True, **(experts if pgs.ep.size() > 1 else {}))
    config = distributed.DistributedDataParallelConfig(
        use_distributed_optimizer=True, overlap_grad_reduce=True, overlap_param_gather=True
    )
    model = distributed.DistributedDataParallel(model.config, config, model, pg_collection=groups)
    options = optimizer.OptimizerConfig(lr=0.01, use_distributed_optimizer=True, clip_grad=0)
    adam = optimizer.get_megatron_optimizer(options, [model], pg_collection=groups)
    text = (torch.arange(LENGTH + 1) + torch.arange(SAMPLES).view(-1, 1, 1)) % 8
    forward_backward(groups, model.eval(), text)
    adam.step()
    return model


def axes_of(pgs, name, weight):
    """Along which the last rank's weight has replicas."""
    if ".experts." in name:
        return ["dp"]
    axes = ["dp"] * (pgs.dp.size() > 1) + ["pp"] * (name == "output_layer.weight")
    return axes + ["tp"] * (not getattr(weight, "tensor_model_parallel", False))


with rankmesh.init() as pgs:
    parallel_state._set_global_memory_buffer()
    model_parallel_cuda_manual_seed(1, tp_rank=pgs.tp.rank(), ep_rank=pgs.ep.rank(), etp_rank=0)
    model = trained_model(pgs, pgs.to_megatron())
    with pytest.raises(rankmesh.MismatchError, match="start_param_sync"):
        pgs.check_replicas(model.module)
    model.start_param_sync(force_sync=True)

    weights = dict(model.module.named_parameters())
    last = pgs.world_size() - 1
    expected = {name: axes_of(pgs, name, weight) for name, weight in weights.items()}
    for given in model, [model.module], weights:
        pgs.check_replicas(given)
        for name, axes in pgs.world.broadcast_object(expected, last).items():
            bits = (
                weights[name].data.view(torch.int32) if pgs.rank() == last else torch.zeros(1).int()
            )
            bits.view(-1)[-1] ^= 1
            if axes:
                with pytest.raises(rankmesh.MismatchError, match="of 1 tensor differ") as caught:
                    pgs.check_replicas(given)
                assert f'"{name}" along {" and ".join(axes)}:' in str(caught.value), caught.value
            else:
                pgs.check_replicas(given)
            bits.view(-1)[-1] ^= 1
print("done")
