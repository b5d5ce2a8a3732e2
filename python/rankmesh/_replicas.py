"""Decides which tensors `check_replicas` compares with one another."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch.distributed as dist
from torch import Tensor
from torch.nn import Module

from . import _native
from ._controls import Timeout
from ._gathered_weights import prepare_to_read
from ._modules import ModuleTree, WeightsError, as_modules, is_a, is_extra_state
from ._shards import ShardMaker
from ._weights import ReadResult


class _Key(NamedTuple):
    """Says which shards must be equal: those with the same `key`.

    With `by_stage` their ranks must also be in the same pipeline stage, and they must have the same
    coordinate along each of `by_axes`.
    """

    key: str
    by_stage: bool
    by_axes: tuple[str, ...]


def check_replicas(
    pgs: _native.Collection,
    given: Module | Sequence[Module] | Mapping[str, Any],
    timeout: Timeout | None,
) -> None:
    maker = ShardMaker("weight")
    result = ReadResult([], [], False)
    keys = []
    try:
        for name, value, scope in _entries(given):
            for key, *shard in maker.shards_of(name, value, result.unusable):
                result.shards.append((name, *shard))  # type: ignore[arg-type]
                keys.append(_key_of(key, value, scope))
    except WeightsError as why:
        result.unusable.append(("", str(why)))
    _native.check_replicas(pgs, result, keys, timeout)


def _entries(given: object) -> Iterator[tuple[str, Any, str]]:
    """Yields each weight's name and value, and a scope: a string that all its replicas share."""
    if isinstance(given, Mapping):
        yield from ((name, value, "") for name, value in given.items() if not is_extra_state(name))
        return
    if not (roots := as_modules(given)):
        raise WeightsError(f"it was given a {type(given).__name__}, not a module or a dict")
    for chunk, root in enumerate(roots):
        tree = ModuleTree(root)
        prepare_to_read(tree.modules)
        weights = [(name, value) for name, value, _ in tree.weights()]
        left_out, scopes = tree.running_statistics(), {}
        for prefix, ddp in tree.ddp_wrappers():
            left_out.update(prefix + name for name in ddp.parameters_to_ignore)
            # If no weight says how it is split, only the members of DDP's group must be equal.
            if not any(_describes_its_split(value) for _, value in weights):
                scopes[prefix] = str(min(dist.get_process_group_ranks(ddp.process_group)))
        for name, value in weights:
            if name not in left_out:
                within = [scope for prefix, scope in scopes.items() if name.startswith(prefix)]
                yield name, value, f"{chunk} {within}" if chunk or within else ""


def _describes_its_split(value: Any) -> bool:
    return (
        not isinstance(value, Tensor)
        or is_a(value, "torch.distributed.tensor", "DTensor")
        or hasattr(value, "tensor_model_parallel")
    )


def _key_of(key: str, value: Any, scope: str) -> _Key:
    if not isinstance(value, Tensor):
        # Shards and Megatron's sharded tensors say where they lie in a tensor of the whole model.
        return _Key(f"whole model: {key}", False, ())
    # Megatron sets these attributes on its parameters, for its own optimizer.
    marks = value.__dict__
    is_expert = not marks.get("allreduce", True)
    axes: tuple[str, ...] = ("ep",) if is_expert else ()
    if marks.get("tensor_model_parallel"):
        axes += ("etp" if is_expert else "tp",)
    if marks.get("shared_embedding"):
        return _Key("shared embedding", False, axes)
    # Pipeline stages may each count their layers from 0.
    return _Key(f"{scope}: {key}", True, axes)
