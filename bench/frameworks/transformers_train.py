"""Trains a tiny Llama with the Trainer of transformers, which wraps it in DDP."""

import os
from typing import Any

import progress
import torch
import transformers

flags = progress.parser().parse_args()
steps = progress.Progress(flags)


class Record(transformers.TrainerCallback):  # type: ignore[misc]
    def on_log(self, *_: object, logs: dict[str, float], **_others: Any) -> None:
        if "loss" in logs:
            steps.end_step(logs["loss"])


arguments = transformers.TrainingArguments(
    max_steps=flags.steps,
    per_device_train_batch_size=progress.BATCH,
    learning_rate=0.01,
    optim="adamw_torch",
    logging_steps=1,
    save_strategy="no",
    report_to="none",
    disable_tqdm=True,
    use_cpu=progress.ON_CPU,
    ddp_backend=progress.BACKEND,
    ddp_timeout=flags.timeout,
    ddp_find_unused_parameters=False,
)
transformers.set_seed(0)
config = transformers.LlamaConfig(
    vocab_size=64,
    hidden_size=progress.WIDTH,
    intermediate_size=2 * progress.WIDTH,
    num_hidden_layers=2,
    num_attention_heads=4,
    attn_implementation="eager",
)
texts = torch.randint(8, (flags.steps * int(os.environ["WORLD_SIZE"]) * progress.BATCH, 16))
transformers.Trainer(
    transformers.LlamaForCausalLM(config),
    arguments,
    train_dataset=[{"input_ids": text, "labels": text} for text in texts],
    callbacks=[Record()],
).train()
torch.distributed.destroy_process_group()
