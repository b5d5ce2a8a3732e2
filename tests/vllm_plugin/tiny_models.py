"""Small models with random weights, and the tokens that transformers generates from them."""

import functools

import torch
import transformers

# The vocabulary is odd, so FSDP2's shards are uneven and vLLM pads its embedding.
_SIZES = {
    "vocab_size": 301,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
CONFIGS = {
    "llama": lambda: transformers.LlamaConfig(**_SIZES, num_key_value_heads=2),
    # It has biases, tied embeddings, and one head of keys that every tp rank needs.
    "qwen2": lambda: transformers.Qwen2Config(
        **_SIZES, num_key_value_heads=1, tie_word_embeddings=True
    ),
    "qwen3_moe": lambda: transformers.Qwen3MoeConfig(
        **_SIZES,
        num_key_value_heads=2,
        num_experts=4,
        num_experts_per_tok=2,
        moe_intermediate_size=64,
    ),
    # Its checkpoint has the transposes of vLLM's weights.
    "gpt2": lambda: transformers.GPT2Config(
        vocab_size=301, n_embd=128, n_layer=2, n_head=4, activation_function="relu"
    ),
    # vLLM permutes the rows of its attention's weights, and so cannot give slices of those.
    "falcon": lambda: transformers.FalconConfig(**_SIZES, multi_query=False),
}
# It is longer than two blocks of vLLM's cache, so a second request for it finds them there.
PROMPT = list(range(3, 73))
NEW_TOKENS = 8


def build(kind, seed):
    """Each seed gives every parameter other values, including the norms and the biases."""
    config = CONFIGS[kind]()
    config.bos_token_id = config.eos_token_id = None
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            is_scale = parameter.dim() == 1 and name.endswith("weight")
            parameter.normal_(int(is_scale), 0.2, generator=generator)
    return model.eval()


def save(kind, folder):
    """Writes the checkpoint that vLLM starts from, which is that of seed 0."""
    build(kind, 0).save_pretrained(folder)
    return folder


@functools.cache
def greedy_tokens(kind, seed, count=NEW_TOKENS):
    tokens = build(kind, seed).generate(torch.tensor([PROMPT]), max_new_tokens=count)
    return tokens[0, len(PROMPT) :].tolist()
