"""Trains a perceptron with DeepSpeed's ZeRO."""

from datetime import timedelta

import deepspeed
import progress
import torch

parser = progress.parser()
parser.add_argument("--local_rank", type=int, required=True, help="DeepSpeed's launcher gives it")
parser.add_argument("--stage", type=int, required=True)
flags = parser.parse_args()

deepspeed.init_distributed(progress.BACKEND, timeout=timedelta(seconds=flags.timeout))
model = progress.perceptron()
engine, _, batches, _ = deepspeed.initialize(
    model=model,
    optimizer=torch.optim.AdamW(model.parameters(), lr=0.01),
    training_data=progress.samples(flags.steps, deepspeed.comm.get_world_size()),
    config={
        "train_micro_batch_size_per_gpu": progress.BATCH,
        "zero_optimization": {
            "stage": flags.stage,
            # The defaults would allocate gigabytes, and would leave so small a model whole.
            "reduce_bucket_size": 10_000,
            "allgather_bucket_size": 10_000,
            "stage3_param_persistence_threshold": 0,
        },
    },
)
steps = progress.Progress(flags)
for inputs, targets in batches:
    loss = torch.nn.functional.mse_loss(engine(inputs.to(engine.device)), targets.to(engine.device))
    engine.backward(loss)
    engine.step()
    steps.end_step(loss.item())
deepspeed.comm.destroy_process_group()
