"""Reads a JSON list of layouts, each with `gpus` and `flags`, and passes each to Megatron's checks.

Prints a line for each: REPORT, and then the sizes that Megatron derived or its error, in JSON.
"""

import contextlib
import io
import json
import os
import sys

import megatron_on_cpu  # noqa: F401
from megatron.core import num_microbatches_calculator, parallel_state
from megatron.core.transformer.transformer_block import get_num_layers_to_build
from megatron.training import arguments


def derive(gpus: int, flags: list[str]) -> dict[str, int]:
    os.environ.update(RANK="0", WORLD_SIZE=str(gpus))
    os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "8" if "--use-megatron-fsdp" in flags else "1"
    sys.argv = ["pretrain_gpt.py", *flags]
    args = arguments.validate_args(arguments.parse_args())
    config = arguments.core_transformer_config_from_args(args)
    pp, vpp = config.pipeline_model_parallel_size, config.virtual_pipeline_model_parallel_size
    micro_batches = num_microbatches_calculator.ConstantNumMicroBatchesCalculator(
        args.global_batch_size, args.micro_batch_size, args.data_parallel_size, False, 0
    ).get()
    layers = 0
    parallel_state.set_virtual_pipeline_model_parallel_world_size(vpp)
    for stage in range(pp):
        # With a pipeline layout, Megatron takes the stage from there, and not from the argument.
        parallel_state.set_pipeline_model_parallel_rank(stage)
        for chunk in range(vpp) if vpp else [None]:
            layers += get_num_layers_to_build(config, chunk, stage)
    return {
        "tp": config.tensor_model_parallel_size,
        "pp": pp,
        "vpp": vpp or 1,
        "cp": config.context_parallel_size,
        "ep": config.expert_model_parallel_size,
        "dp": args.data_parallel_size,
        "micro_batches": micro_batches,
        "layers": layers,
    }


for layout in json.load(sys.stdin):
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            report: object = derive(layout["gpus"], layout["flags"])
    except (AssertionError, ValueError, RuntimeError, SystemExit) as error:
        report = {"error": repr(error)}
    print("REPORT", json.dumps(report))
