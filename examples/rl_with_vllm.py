"""A small RL loop: vLLM samples answers, an FSDP2 trainer learns from them, and vLLM is updated.

usage: torchrun --nproc-per-node 2 rl_with_vllm.py [--server URL] [--steps N]

The model learns to answer a sum with the number alone, where it would write a sentence. The script
needs the transformers package, and a `vllm serve` of the same model: see docs/vllm.md.
"""

import argparse
import json
import os
import random
import re
import time
import urllib.request

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from transformers import AutoModelForCausalLM, AutoTokenizer

from rankmesh.vllm import WeightSender

QUESTIONS = 2  # for each rank and step
ANSWERS = 8  # for each question
MAX_TOKENS = 12


def sample(server: str, prompt: list[int], seed: int) -> list[list[int]]:
    body = {"prompt": prompt, "n": ANSWERS, "max_tokens": MAX_TOKENS, "temperature": 1}
    body |= {"seed": seed, "return_token_ids": True}
    request = urllib.request.Request(
        f"{server}/v1/completions", json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    with urllib.request.urlopen(request, timeout=600) as response:
        return [choice["token_ids"] for choice in json.load(response)["choices"]]


def reward(answer: str, total: int) -> float:
    """Half of it is for the right sum, and half for few characters."""
    is_right = re.findall(r"\d+", answer)[-1:] == [str(total)]
    return (is_right + max(0, 1 - len(answer) / 40)) / 2


def log_probabilities(
    model: torch.nn.Module, prompt: list[int], answers: list[list[int]], device: torch.device
) -> torch.Tensor:
    """Returns the log-probability of each whole answer."""
    width = max(map(len, answers))
    padded = torch.tensor([each + [-1] * (width - len(each)) for each in answers], device=device)
    prompts = torch.tensor([prompt] * len(answers), device=device)
    inputs = torch.cat([prompts, padded[:, :-1].clamp(min=0)], 1)
    logits = model(inputs, logits_to_keep=width, use_cache=False).logits
    chosen = logits.log_softmax(-1).gather(-1, padded.clamp(min=0)[..., None])[..., 0]
    return (chosen * (padded >= 0)).sum(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--server", default="http://127.0.0.1:8000")
    parser.add_argument("--address", default="127.0.0.1:29600", help="where rank 0 listens")
    parser.add_argument("--steps", type=int, default=8)
    options = parser.parse_args()

    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    for module in [*model.model.layers, model]:
        fully_shard(module)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-5)
    dice = random.Random(dist.get_rank())

    with WeightSender(model, options.server, address=options.address) as sender:
        sender.send(version="0")  # The server may have the weights of an earlier run.
        for step in range(1, options.steps + 1):
            mean_reward = torch.zeros((), device=device)
            for _ in range(QUESTIONS):
                a, b = dice.randint(1, 4), dice.randint(1, 5)
                chat = [
                    {"role": "system", "content": "Be brief."},
                    {"role": "user", "content": f"What is {a} + {b}?"},
                ]
                prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True).input_ids
                answers = sample(options.server, prompt, dice.getrandbits(31))
                texts = tokenizer.batch_decode(answers, skip_special_tokens=True)
                rewards = torch.tensor([reward(text, a + b) for text in texts], device=device)
                # REINFORCE, with the other answers to the same question as the baseline.
                advantages = rewards - rewards.mean()
                (-advantages * log_probabilities(model, prompt, answers, device)).mean().backward()
                mean_reward += rewards.mean() / QUESTIONS / dist.get_world_size()
            optimizer.step()
            optimizer.zero_grad()
            dist.all_reduce(mean_reward)

            start = time.perf_counter()
            sender.send(version=str(step))
            if dist.get_rank() == 0:
                report = f"reward {mean_reward:.2f}, update {time.perf_counter() - start:.2f} s"
                print(f"step {step}: {report}, {a} + {b} -> {texts[0]!r}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
