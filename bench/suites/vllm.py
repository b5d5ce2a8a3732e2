"""The time of a weight update of the real vLLM, from an FSDP2 trainer."""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import vllm_jobs
from measuring import HERE, measure
from rows import Comparison, Peer, Row

SMOL_LM2_135M = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "dtype": "bfloat16",
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}


def vllm() -> Iterator[Row]:
    """Times a whole update of `vllm serve`, from the pause until it has resumed."""
    flags = [*vllm_jobs.ENGINE, "--load-format", "dummy"]
    flags += ["--worker-extension-cls", "vllm_gathering.GatheringWorker"]
    variables = ["env", f"PYTHONPATH={vllm_jobs.environment()['PYTHONPATH']}"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(SMOL_LM2_135M))
        for tp in (1, 3):
            with vllm_jobs.serving(Path(folder), *flags, "--tensor-parallel-size", tp) as server:
                for dtype in ("bfloat16", "float32"):
                    program = (sys.executable, HERE / "vllm_trainer.py", folder, server.url, dtype)
                    found = measure(*program, ranks=2, within=[*variables, "GLOO_SOCKET_IFNAME=lo"])
                    name = f"{dtype} from FSDP 2 to vLLM at tp {tp}"
                    ours, theirs = found["rankmesh"], found["gather"]
                    yield Comparison(name, ours, Peer.LOAD_WEIGHTS, theirs, target=3)
                ours, theirs = found["rankmesh/first"], found["gather/first"]
                yield Comparison(f"the first update, {name}", ours, Peer.LOAD_WEIGHTS, theirs)
