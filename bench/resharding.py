"""Times moving weights between parallel layouts, and checking that replicas are equal.

usage: resharding.py fsdp_to_tp SIZE | megatron | replicas SIZE [DEVICE]
"""

import json
import logging
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor

import rankmesh

# The peers use Gloo, and so does rankmesh between hosts. So shared memory is left out.
ON_GLOO = {"runtime": {"device": "cpu", "cpu_backend": "gloo"}}
samples: dict[str, list[float]] = defaultdict(list)


def race(members: rankmesh.Group, **contenders: Callable[[], object]) -> None:
    """Times the contenders in turns, each until the last member is done, and adds to `samples`.

    The first turn connects the groups, so it is not counted.
    """
    order = list(contenders.items())
    for turn in range(4):
        for name, work in order:
            members.barrier()
            start = time.perf_counter()
            work()
            members.barrier()
            if turn > 0:
                samples[name].append(time.perf_counter() - start)
        order.reverse()


def smol_lm(size: str) -> dict[str, tuple[tuple[int, ...], int | None]]:
    """Returns the shape of each SmolLM2 weight, and the dimension that tensor parallelism splits.

    For the 1.7B model it includes only 4 of the 24 layers.
    """
    depth, width, narrow, wide = {"135M": (30, 576, 192, 1536), "1.7B": (4, 2048, 2048, 8192)}[size]
    layer: dict[str, tuple[tuple[int, ...], int | None]] = {
        "q": ((width, width), 0),
        "k": ((narrow, width), 0),
        "v": ((narrow, width), 0),
        "o": ((width, width), 1),
        "gate": ((wide, width), 0),
        "up": ((wide, width), 0),
        "down": ((width, wide), 1),
        "attention_norm": ((width,), None),
        "mlp_norm": ((width,), None),
    }
    layers = {f"layers.{i}.{name}": each for i in range(depth) for name, each in layer.items()}
    return {"embedding": ((49152, width), 0), "norm": ((width,), None)} | layers


def fsdp_to_tp(size: str) -> None:
    """Moves weights from FSDP on the first half of the ranks to tensor parallelism on the second.

    The peers run on stock torch. Each contender's result is checked before it is timed.
    """
    dist.init_process_group("gloo")
    rank, half = dist.get_rank(), dist.get_world_size() // 2
    trains = rank < half
    mesh = dist.init_device_mesh("cpu", (2, half), mesh_dim_names=("side", "own"))["own"]
    first_and_servers: Any = dist.new_group([0, *range(half, 2 * half)])
    torch.manual_seed(0)
    wholes = {name: torch.randn(shape).bfloat16() for name, (shape, _) in smol_lm(size).items()}
    splits = {name: 0 if trains else dim for name, (_, dim) in smol_lm(size).items()}
    weights: dict[str, DTensor] = {
        name: distribute_tensor(
            wholes[name].clone(),
            mesh,
            [Replicate() if dim is None else Shard(dim)],
            src_data_rank=None,
        )
        for name, dim in splits.items()
    }

    def own_part(name: str, whole: torch.Tensor) -> torch.Tensor:
        dim = splits[name]
        return whole if dim is None else whole.chunk(half, dim)[rank % half]

    def gather_and_broadcast() -> None:
        for name, weight in weights.items():
            whole = weight.full_tensor() if trains else torch.empty_like(wholes[name])
            if rank == 0 or not trains:
                dist.broadcast(whole, 0, first_and_servers)
            if not trains:
                weight.to_local().copy_(own_part(name, whole))

    def checkpoint() -> None:
        if trains:
            writer = dcp.FileSystemWriter(folder, sync_files=False, overwrite=True)  # type: ignore[attr-defined]
            dcp.save(weights, storage_writer=writer, process_group=mesh.get_group())  # type: ignore[attr-defined]
        dist.barrier()
        if not trains:
            dcp.load(weights, checkpoint_id=folder, process_group=mesh.get_group())  # type: ignore[attr-defined]

    with rankmesh.init(ON_GLOO) as pgs, tempfile.TemporaryDirectory() as own_folder:
        folder = pgs.world.broadcast_object(own_folder, 0)
        move = pgs.world.plan_reshard(*((weights, {}) if trains else ({}, weights)))
        contenders = {
            "rankmesh": move.run,
            "gather": gather_and_broadcast,
            "checkpoint": checkpoint,
        }
        for name, work in contenders.items():
            if not trains:
                for weight in weights.values():
                    weight.to_local().zero_()
            work()
            if not all(
                torch.equal(x.to_local(), own_part(k, wholes[k])) for k, x in weights.items()
            ):
                sys.exit(f"{name} gave wrong weights")

        flat = torch.ones(pgs.world.broadcast_object(move.bytes_received, half), dtype=torch.uint8)
        transfer = pgs.world.send if trains else pgs.world.recv
        race(pgs.world, **contenders, flat=lambda: transfer(flat, (rank + half) % (2 * half)))


def megatron() -> None:
    """Moves a GPTModel from tp 2 x pp 2 to tp 4 on the same 4 ranks, by rankmesh and Megatron."""
    import megatron_on_cpu  # noqa: F401
    from megatron.core import parallel_state
    from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
    from megatron.core.models.gpt.gpt_model import GPTModel
    from megatron.core.process_groups_config import ProcessGroupCollection
    from megatron.core.resharding.refit import swap_model_weights
    from megatron.core.tensor_parallel import model_parallel_cuda_manual_seed
    from megatron.core.transformer.transformer_config import TransformerConfig

    def build(tp: int, pp: int) -> tuple[Any, dict[str, Any]]:
        parallel_state.initialize_model_parallel(tp, pp)
        model_parallel_cuda_manual_seed(tp)
        torch.manual_seed(tp)
        config = TransformerConfig(
            num_layers=16,
            hidden_size=512,
            num_attention_heads=8,
            gated_linear_unit=True,
            tensor_model_parallel_size=tp,
            pipeline_model_parallel_size=pp,
            pipeline_dtype=torch.float32,
            use_cpu_initialization=True,
        )
        model = GPTModel(
            config,
            get_gpt_layer_local_spec(),
            8192,
            8,
            pre_process=parallel_state.is_pipeline_first_stage(),
            post_process=parallel_state.is_pipeline_last_stage(),
            pg_collection=ProcessGroupCollection.use_mpu_process_groups(),
        )
        shards = model.sharded_state_dict()
        # The model still needs its groups, so keep Megatron from destroying them.
        parallel_state._global_process_group_list = None
        parallel_state.destroy_model_parallel()
        return model, shards

    # Megatron's copy service asks for pinned memory, which the CPU build of torch does not have.
    empty = torch.empty
    vars(torch)["empty"] = lambda *shape, pin_memory=False, **options: empty(*shape, **options)
    logging.disable(logging.INFO)
    dist.init_process_group("gloo")
    (trainer, sources), (server, targets) = build(2, 2), build(4, 1)
    with rankmesh.init(ON_GLOO) as pgs:
        move = pgs.world.plan_reshard(sources, targets)
        swap_model_weights(trainer, server, "gloo")
        theirs = [x.detach().clone() for x in server.parameters()]
        for parameter in server.parameters():
            parameter.data.zero_()
        move.run()
        if not all(map(torch.equal, theirs, server.parameters())):
            sys.exit("the two gave different weights")
        race(
            pgs.world,
            rankmesh=move.run,
            megatron=lambda: swap_model_weights(trainer, server, "gloo"),
        )


def replicas(size: str, device: str = "cpu") -> None:
    """Times check_replicas on a fully replicated model, and one plain read of the same weights."""
    dist.init_process_group("gloo")
    with rankmesh.init({"runtime": {"device": device}}) as pgs:
        torch.manual_seed(0)
        model = torch.nn.Module()
        for name, (shape, _) in smol_lm(size).items():
            module = model
            for part in name.split("."):
                if not hasattr(module, part):
                    module.add_module(part, torch.nn.Module())
                module = getattr(module, part)
            module.weight = torch.nn.Parameter(torch.randn(shape).to(pgs.device(), torch.bfloat16))
        words = [weight.detach().view(torch.int64) for weight in model.parameters()]

        def read() -> None:
            torch.stack([each.sum() for each in words]).cpu()

        for _ in range(10):
            race(pgs.world.cpu(), rankmesh=lambda: pgs.check_replicas(model), read=read)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    programs: list[Callable[..., None]] = [fsdp_to_tp, megatron, replicas]
    {program.__name__: program for program in programs}[sys.argv[1]](*sys.argv[2:])
    if dist.get_rank() == 0:
        print("SAMPLES", json.dumps(samples))
    dist.destroy_process_group()
