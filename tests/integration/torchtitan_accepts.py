"""Like megatron_accepts.py, with torchtitan's parser and its checks of a mesh."""

import json
import sys

from torchtitan.config import ConfigManager
from torchtitan.distributed import ParallelDims

for layout in json.load(sys.stdin):
    config = ConfigManager().parse_args(layout["flags"])
    sizes, training = config.parallelism, config.training
    dims = ParallelDims(
        dp_replicate=sizes.data_parallel_replicate_degree,
        dp_shard=sizes.data_parallel_shard_degree,
        cp=sizes.context_parallel_degree,
        tp=sizes.tensor_parallel_degree,
        pp=sizes.pipeline_parallel_degree,
        ep=sizes.expert_parallel_degree,
        etp=sizes.expert_tensor_parallel_degree,
        world_size=layout["gpus"],
    )
    assert training.seq_len % dims.seq_len_divisor == 0
    assert training.global_batch_size % (training.local_batch_size * dims.dp_shard) == 0
    report = {"tp": dims.tp, "pp": dims.pp, "cp": dims.cp, "ep": dims.ep, "dp": dims.dp_shard}
    print("REPORT", json.dumps(report))
