"""A trainer of one process that has its own LLM. usage: llm_in_trainer.py CHECKPOINT ADDRESS

It prints the greedy tokens before any update, after one by a WeightSender, and after one through
vLLM's factory.
"""

import json
import sys

import vllm
from tiny_models import NEW_TOKENS, PROMPT, build
from vllm.distributed.weight_transfer import WeightTransferTrainerFactory, base, clients

from rankmesh.vllm import WeightSender
from rankmesh.vllm.trainer_engine import RankmeshTrainerInitInfo

checkpoint, address = sys.argv[1:]
llm = vllm.LLM(
    checkpoint,
    weight_transfer_config={"backend": "rankmesh"},
    skip_tokenizer_init=True,
    max_model_len=128,
    block_size=32,
    dtype="float32",
)


def generate():
    sampling = vllm.SamplingParams(temperature=0, max_tokens=NEW_TOKENS)
    [output] = llm.generate({"prompt_token_ids": PROMPT}, sampling, use_tqdm=False)
    return list(output.outputs[0].token_ids)


answers = [generate()]
with WeightSender(build("llama", 1), llm, address=address) as sender:
    sender.send()
answers.append(generate())

engine = WeightTransferTrainerFactory.trainer_init(
    RankmeshTrainerInitInfo(address, rank=0),
    client=clients.LLMWeightSyncClient(llm),
    source=base.ModuleSource(build("llama", 2)),
)
engine.send_weights()
engine.shutdown()
print("ANSWERS", json.dumps([*answers, generate()]), flush=True)
