"""The files of a small torchtitan job: its configuration, a tokenizer and made-up text."""

import json
import random
from pathlib import Path

WORDS = [f"w{number}" for number in range(200)]
CONFIG = """
[model]
name = "llama3"
flavor = "debugmodel"
hf_assets_path = "tokenizer"

[training]
dataset_path = "data"
local_batch_size = 4
seq_len = 32
steps = 4
mixed_precision_param = "float32"

[optimizer]
implementation = "foreach"

[lr_scheduler]
warmup_steps = 1

[metrics]
log_freq = 1

[debug]
seed = 0

[parallelism]
"""


def write(folder: Path, parallelism: str) -> None:
    """Writes job.toml and what it refers to. `parallelism` is the text of that section."""
    (folder / "job.toml").write_text(CONFIG + parallelism)
    (folder / "tokenizer").mkdir()
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": WORDS[0]}
    tokenizer = {"model": model, "pre_tokenizer": {"type": "Whitespace"}}
    (folder / "tokenizer/tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "data").mkdir()
    choices = random.Random(0).choices
    texts = (" ".join(choices(WORDS[:20], k=60)) for _ in range(200))
    (folder / "data/train.json").write_text("\n".join(json.dumps({"text": t}) for t in texts))
