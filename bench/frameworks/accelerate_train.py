"""Trains a perceptron with Accelerate, which wraps it in DDP."""

from datetime import timedelta

import progress
import torch
from accelerate import Accelerator, InitProcessGroupKwargs

flags = progress.parser().parse_args()
options = InitProcessGroupKwargs(progress.BACKEND, timeout=timedelta(seconds=flags.timeout))
accelerator = Accelerator(cpu=progress.ON_CPU, kwargs_handlers=[options])
model = progress.perceptron()
samples = progress.samples(flags.steps, accelerator.num_processes)
model, optimizer, batches = accelerator.prepare(
    model,
    torch.optim.AdamW(model.parameters(), lr=0.01),
    torch.utils.data.DataLoader(samples, progress.BATCH),
)
steps = progress.Progress(flags)
for inputs, targets in batches:
    loss = torch.nn.functional.mse_loss(model(inputs), targets)
    accelerator.backward(loss)
    optimizer.step()
    optimizer.zero_grad()
    steps.end_step(accelerator.gather(loss.detach()).mean().item())
accelerator.end_training()
