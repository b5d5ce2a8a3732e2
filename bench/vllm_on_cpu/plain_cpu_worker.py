"""vLLM's worker for the CPU, with plain torch in place of its compiled kernels.

The kernels cover causal attention, experts with SiLU, and sampling with a temperature. A *row* is a
request's place in the batch, and a *slot* is its place in the worker's tables of requests.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from vllm.v1.worker.cpu_worker import CPUWorker

# isort: split
from vllm import _cpu_ops
from vllm.model_executor.layers.fused_moe.experts import cpu_moe


class PlainCpuWorker(CPUWorker):  # type: ignore[misc]
    """Naming this class in vLLM's config makes each worker import this module."""


def kernel(function: Callable[..., Any]) -> None:
    setattr(_cpu_ops, function.__name__, function)


def requests(slots: Tensor, starts: Tensor) -> Iterator[tuple[int, int, int, int]]:
    """Yields each request's row and slot, and where its tokens begin and end in the batch."""
    bounds = starts.tolist()
    for row, slot in enumerate(slots.tolist()):
        yield row, slot, bounds[row], bounds[row + 1]


@kernel
def gather_block_table_cpu(
    table: Tensor, out: Tensor, slots: Tensor, counts: Tensor, _: int
) -> None:
    for row, slot in enumerate(slots.tolist()):
        out[row, : counts[slot]] = table[slot, : counts[slot]]


@kernel
def compute_slot_mapping_cpu(
    table: Tensor,
    out: Tensor,
    slots: Tensor,
    starts: Tensor,
    positions: Tensor,
    block_size: int,
    is_enabled: bool,
    padding: int,
) -> None:
    out.fill_(padding)
    for _, slot, begin, end in requests(slots, starts) if is_enabled else ():
        own = positions[begin:end]
        out[begin:end] = table[slot, own // block_size] * block_size + own % block_size


@kernel
def prepare_prefill_inputs_cpu(
    inputs: Tensor,
    _lookahead: Tensor,  # Only speculative decoding reads it.
    slots: Tensor,
    starts: Tensor,
    tokens: Tensor,
    prefill_lengths: Tensor,
    computed: Tensor,
) -> None:
    for _, slot, begin, end in requests(slots, starts):
        if computed[slot] < prefill_lengths[slot]:
            inputs[begin:end] = tokens[slot, computed[slot] :][: end - begin]


@kernel
def prepare_pos_seq_lens_cpu(
    slots: Tensor, starts: Tensor, computed: Tensor, positions: Tensor, lengths: Tensor
) -> None:
    lengths.zero_()
    for row, slot, begin, end in requests(slots, starts):
        positions[begin:end] = computed[slot] + torch.arange(end - begin)
        lengths[row] = computed[slot] + end - begin


@kernel
def combine_sampled_and_draft_tokens_cpu(
    inputs: Tensor,
    slots: Tensor,
    last_sampled: Tensor,
    starts: Tensor,
    lengths: Tensor,
    prefill_lengths: Tensor,
    *_drafts: object,
) -> Tensor:
    """Feeds each decoding request its last token, and returns the places that need logits."""
    for row, slot, _, end in requests(slots, starts):
        if lengths[row] > prefill_lengths[slot]:
            inputs[end - 1] = int(last_sampled[slot])
    return starts[1 : len(slots) + 1].long() - 1


@kernel
def post_update_cpu(
    slots: Tensor,
    computed: Tensor,
    last_sampled: Tensor,
    _counts_for_penalties: Tensor | None,
    sampled: Tensor,
    sampled_counts: Tensor,
    _rejected_drafts: Tensor,
    starts: Tensor | None,
    tokens: Tensor,
    totals: Tensor,
) -> None:
    for row, slot in enumerate(slots.tolist()):
        if slot >= 0 and sampled_counts[row] > 0:
            last_sampled[slot] = tokens[slot, totals[slot]] = int(sampled[row, 0])
            totals[slot] += 1
        if slot >= 0 and starts is not None:
            computed[slot] += starts[row + 1] - starts[row]


@kernel
def gumbel_sample_cpu(
    logits: Tensor,
    slots: Tensor,
    temperatures: Tensor,
    seeds: Tensor,
    positions: Tensor,
    applies_temperature: bool,
    *_: object,
) -> Tensor:
    chosen = logits.argmax(-1)
    for row, slot in enumerate(slots.tolist()):
        if temperatures[slot] > 0:
            scores = logits[row].float() / (temperatures[slot] if applies_temperature else 1)
            seed = hash((int(seeds[slot]), int(positions[row])))
            generator = torch.Generator().manual_seed(seed)
            chosen[row] = torch.multinomial(scores.softmax(-1), 1, generator=generator)
    return chosen


@kernel
def cpu_attn_get_scheduler_metadata(**_: object) -> None:
    """The attention below needs no schedule."""


@kernel
def cpu_attn_reshape_and_cache(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    places: Tensor,
    *_isa: object,
    **_scales: object,
) -> None:
    """A cache has the dimensions (block, head, token, feature)."""
    real = (places >= 0).nonzero().flatten()
    blocks, within = places[real] // key_cache.size(2), places[real] % key_cache.size(2)
    key_cache[blocks, :, within] = key[real]
    value_cache[blocks, :, within] = value[real]


@kernel
def cpu_attention_with_kv_cache(
    *,
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    output: Tensor,
    query_start_loc: Tensor,
    seq_lens: Tensor,
    block_table: Tensor,
    scale: float,
    **_: object,
) -> None:
    for row, length, begin, end in requests(seq_lens, query_start_loc):
        blocks = block_table[row, : -(-length // key_cache.size(2))]
        keys, values = (
            cache[blocks].transpose(0, 1).flatten(1, 2)[:, :length]
            for cache in (key_cache, value_cache)
        )
        visible = torch.ones(end - begin, length, dtype=torch.bool).tril(length - (end - begin))
        output[begin:end] = F.scaled_dot_product_attention(
            query[begin:end].transpose(0, 1), keys, values, visible, scale=scale, enable_gqa=True
        ).transpose(0, 1)


def apply_experts(
    _self: object,
    output: Tensor,
    hidden_states: Tensor,
    w1: Tensor,
    w2: Tensor,
    topk_weights: Tensor,
    topk_ids: Tensor,
    expert_map: Tensor | None,
    **_: object,
) -> None:
    """Adds up this worker's experts. `expert_map` gives their local numbers, and -1 for others."""
    local = topk_ids if expert_map is None else expert_map[topk_ids]
    total = torch.zeros_like(hidden_states)
    for expert in range(len(w1)):
        tokens, choices = (local == expert).nonzero(as_tuple=True)
        gate, up = F.linear(hidden_states[tokens], w1[expert]).chunk(2, -1)
        result = F.linear(F.silu(gate) * up, w2[expert]) * topk_weights[tokens, choices, None]
        total.index_add_(0, tokens, result.to(total.dtype))
    output.copy_(total)


cpu_moe.CPUUnquantizedExperts.apply = apply_experts
cpu_moe.cpu_prepack_moe_weight = lambda weight, _isa: weight
torch.ops._C.init_cpu_memory_env = lambda _nodes: None  # type: ignore[attr-defined]
