"""Trains a perceptron with Ray Train, on the cluster at $RAY_ADDRESS or else on one of its own."""

import os

import progress
import ray.train.torch
import torch

parser = progress.parser()
parser.add_argument("--workers", type=int, required=True)
flags = parser.parse_args()


def train() -> None:
    model = ray.train.torch.prepare_model(progress.perceptron())
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    batches = torch.utils.data.DataLoader(
        progress.samples(flags.steps, flags.workers), progress.BATCH
    )
    steps = progress.Progress(flags)
    for inputs, targets in ray.train.torch.prepare_data_loader(batches):
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        optimizer.zero_grad()
        steps.end_step(loss.item())


if "RAY_ADDRESS" in os.environ:
    ray.init(ignore_reinit_error=True)
else:
    ray.init(
        "local",
        num_cpus=flags.workers,
        num_gpus=0 if progress.ON_CPU else flags.workers,
        include_dashboard=False,
        object_store_memory=100 << 20,
    )
ray.train.torch.TorchTrainer(
    train,
    scaling_config=ray.train.ScalingConfig(num_workers=flags.workers, use_gpu=not progress.ON_CPU),
    torch_config=ray.train.torch.TorchConfig(timeout_s=flags.timeout),
    run_config=ray.train.RunConfig(storage_path=os.getcwd()),
).fit()
