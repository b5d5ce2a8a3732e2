"""Trains a perceptron with Lightning's DDP strategy, which starts the other ranks itself."""

from datetime import timedelta

import lightning
import progress
import torch
from lightning.pytorch.strategies import DDPStrategy

parser = progress.parser()
parser.add_argument("--devices", type=int, required=True)
flags = parser.parse_args()
steps = progress.Progress(flags)


class Regression(lightning.LightningModule):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.model = progress.perceptron()

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        inputs, targets = batch
        loss = torch.nn.functional.mse_loss(self.model(inputs), targets)
        self.log("loss", loss, sync_dist=True)
        return loss

    def on_train_batch_end(self, *_: object) -> None:
        steps.end_step(self.trainer.callback_metrics["loss"].item())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=0.01)


trainer = lightning.Trainer(
    accelerator="cpu" if progress.ON_CPU else "cuda",
    devices=flags.devices,
    strategy=DDPStrategy(timeout=timedelta(seconds=flags.timeout)),
    max_epochs=1,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
samples = progress.samples(flags.steps, flags.devices)
trainer.fit(Regression(), torch.utils.data.DataLoader(samples, progress.BATCH))
