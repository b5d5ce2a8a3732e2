"""Trains a perceptron in a DeepSpeed pipeline of two stages."""

from datetime import timedelta

import deepspeed
import progress
import torch

parser = progress.parser()
parser.add_argument("--local_rank", type=int, required=True, help="DeepSpeed's launcher gives it")
flags = parser.parse_args()

deepspeed.init_distributed(progress.BACKEND, timeout=timedelta(seconds=flags.timeout))
layers = list(progress.perceptron().children())
model = deepspeed.PipelineModule(layers, num_stages=2, loss_fn=torch.nn.functional.mse_loss)
engine, *_ = deepspeed.initialize(
    model=model,
    optimizer=torch.optim.AdamW(model.parameters(), lr=0.01),
    training_data=progress.samples(flags.steps, deepspeed.comm.get_world_size()),
    config={"train_micro_batch_size_per_gpu": progress.BATCH, "gradient_accumulation_steps": 2},
)
steps = progress.Progress(flags)
for _ in range(flags.steps):
    steps.end_step(engine.train_batch().item())
deepspeed.comm.destroy_process_group()
