"""An ordinary Megatron program that trains a tiny GPT with `pretrain`. It does not use rankmesh.

It takes Megatron's flags. At the end, each rank prints the word REPORT and a line of JSON, with the
loss of each microbatch and the time at which each step ended.
"""

import megatron_on_cpu  # noqa: F401

# isort: split
import json
import os
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from typing import Any

import torch
from megatron.core.datasets import utils as dataset_utils
from megatron.core.enums import ModelType
from megatron.training import get_args, pretrain
from megatron.training.argument_utils import gpt_config_from_args, pretrain_cfg_container_from_args
from megatron.training.arguments import parse_and_validate_args
from megatron.training.callbacks import Callback
from megatron.training.global_vars import set_run_config

losses: list[float] = []
step_ends: list[float] = []


def add_flags(parser: ArgumentParser) -> ArgumentParser:
    parser.add_argument("--stalling-rank", type=int, help="this rank's data loader hangs in step 2")
    return parser


class Text(torch.utils.data.Dataset[torch.Tensor]):
    """A repeating cycle of eight tokens, which the model learns within a few steps."""

    def __len__(self) -> int:
        return 1 << 16

    def __getitem__(self, index: int) -> torch.Tensor:
        args = get_args()
        if step_ends and args.rank == args.stalling_rank:
            time.sleep(600)
        return (torch.arange(args.seq_length + 1) + index * 3) % 8


def datasets(_sizes: object, vp_stage: int | None = None) -> tuple[Text, None, None]:
    return Text(), None, None


def forward_step(samples: Iterator[torch.Tensor], model: Any) -> Any:
    text = next(samples).cuda()
    tokens, labels = text[:, :-1].contiguous(), text[:, 1:].contiguous()
    length = tokens.size(1)
    positions = torch.arange(length).expand_as(tokens).cuda()
    mask = torch.ones(1, 1, length, length).triu(1).bool().cuda()

    def loss_of(token_losses: torch.Tensor) -> Any:
        loss = token_losses.mean()
        losses.append(loss.item())
        return loss, {"lm loss": loss.detach().clone().view(1)}

    return model(tokens, positions, mask, labels=labels), loss_of


class Clock(Callback):  # type: ignore[misc]
    def on_train_step_end(self, _context: object) -> None:
        step_ends.append(time.monotonic())


if __name__ == "__main__":
    # Megatron's wheel has the helpers already built, and lacks the Makefile that this would run.
    dataset_utils.compile_helpers = lambda: None
    vars(datasets)["is_distributed"] = True
    args = parse_and_validate_args(add_flags)
    config = pretrain_cfg_container_from_args(args, gpt_config_from_args(args))
    set_run_config(config)
    pretrain(config, datasets, ModelType.encoder_or_decoder, forward_step, callbacks=[Clock()])
    report = {"rank": args.rank, "losses": losses, "step_ends": step_ends}
    os.write(1, f"\nREPORT {json.dumps(report)}\n".encode())
