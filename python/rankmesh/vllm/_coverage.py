"""Finds the parameters of a vLLM model that an update has not written in full.

vLLM's own check is not enough. It accepts a fused parameter of which any part was written, such as
`qkv_proj` without `k_proj`, and it checks nothing after a start with dummy weights or when it
reloads layer by layer. So we count what is written.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn import Module
from torch.overrides import TorchFunctionMode
from vllm.model_executor.layers.attention import is_deferred_attention_layer
from vllm.model_executor.layers.vocab_parallel_embedding import VocabParallelEmbedding
from vllm.model_executor.model_loader.reload.layerwise import get_layerwise_info
from vllm.model_executor.model_loader.reload.utils import get_tensor_load_numel

from .. import _private

_NAMES_SHOWN = 8


class _Required(NamedTuple):
    """A parameter, and how many of its elements are not padding."""

    name: str
    layer: Module
    parameter: Tensor
    elements: int


class Coverage(ABC):
    """Watches one update. Construct it after `start_reload`, and ask it before `finish_reload`."""

    def __init__(self, model: Any, model_config: Any) -> None:
        self._model = model
        self._required = list(_required_parameters(model, model_config))

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        self._model.load_weights(weights)

    def problem(self) -> str | None:
        """Returns a message that names the parameters which still hold old values, if any do."""
        if not (names := self._incomplete()):
            return None
        rest = f" and {len(names) - _NAMES_SHOWN} more" if names[_NAMES_SHOWN:] else ""
        return (
            f"the trainer's weights do not fill all of {', '.join(names[:_NAMES_SHOWN])}{rest}; "
            "send every weight, under its name in the model's checkpoint"
        )

    @abstractmethod
    def _incomplete(self) -> list[str]: ...


class DirectCoverage(Coverage):
    """For a model that is reloaded in place. It counts the bytes written into each storage."""

    def __init__(self, model: Any, model_config: Any) -> None:
        super().__init__(model, model_config)
        # The others are computed from these after loading.
        self._required = [
            each for each in self._required if hasattr(each.parameter, _private.VLLM_LAYOUT.name)
        ]
        self._written: Counter[int] = Counter()
        self._reported: set[str] = set()

    def add(self, view: Tensor) -> None:
        """Counts a view of a parameter as written."""
        self._written[_address(view)] += view.nbytes

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        with _CopyWatcher(self.add):
            self._reported.update(self._model.load_weights(weights) or ())

    def _incomplete(self) -> list[str]:
        by_storage: dict[int, dict[int, _Required]] = {}
        for each in self._required:
            tied = by_storage.setdefault(_address(each.parameter), {})
            tied.setdefault(id(each.parameter), each)
        names = []
        for address, parameters in by_storage.items():
            needed = sum(each.elements * each.parameter.itemsize for each in parameters.values())
            own = [each.name for each in parameters.values()]
            # If a loader writes without `copy_`, we have only its word.
            is_uncounted = not self._written[address] and self._reported.issuperset(own)
            if self._written[address] < needed and not is_uncounted:
                names += own
        return names


class LayerwiseCoverage(Coverage):
    """For a model that is reloaded layer by layer, where vLLM counts each layer's elements."""

    def __init__(self, model: Any, model_config: Any) -> None:
        super().__init__(model, model_config)
        self._needed: Counter[Module] = Counter()
        for each in self._required:
            self._needed[each.layer] += each.elements
        # During the reload a layer has stand-ins, and only its real parameters show the ties.
        real = {layer: get_layerwise_info(layer).kernel_tensors for layer in self._needed}
        self._real = {layer: set(map(id, each[0].values())) for layer, each in real.items() if each}

    def _incomplete(self) -> list[str]:
        short = {layer for layer in self._real if self._is_short(layer)}
        filled = {each for layer in self._real.keys() - short for each in self._real[layer]}
        short = {layer for layer in short if not self._real[layer] <= filled}
        return [each.name for each in self._required if each.layer in short]

    def _is_short(self, layer: Module) -> bool:
        info = get_layerwise_info(layer)  # vLLM resets it once the layer is complete.
        return bool(info.can_load() and info.load_numel < self._needed[layer])


class _CopyWatcher(TorchFunctionMode):
    """Calls `on_copy` with the destination of every `copy_`."""

    def __init__(self, on_copy: Callable[[Tensor], None]) -> None:
        self._on_copy = on_copy

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is Tensor.copy_:
            self._on_copy(args[0])
        elif func is Tensor.__setitem__ and isinstance(args[2], Tensor):
            self._on_copy(args[0][args[1]])
        return func(*args, **(kwargs or {}))


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _required_parameters(model: Module, model_config: Any) -> Iterator[_Required]:
    kept = model_config.sleep_preserve_parameter_names  # vLLM's own check exempts these too.
    for prefix, layer in model.named_modules():
        if is_deferred_attention_layer(layer):
            continue  # Its parameters are the scales of the cache, which have defaults.
        for name, parameter in layer.named_parameters(prefix, recurse=False):
            # Which scales and indices a quantized checkpoint has depends on its method.
            is_optional = model_config.quantization and not name.endswith(("weight", "bias"))
            if not is_optional and not any(fnmatchcase(name, pattern) for pattern in kept):
                yield _Required(name, layer, parameter, _unpadded_elements(layer, parameter))


def _unpadded_elements(layer: Any, parameter: Tensor) -> int:
    elements: int = get_tensor_load_numel(parameter)
    if isinstance(layer, VocabParallelEmbedding):
        rows: int = layer.shard_indices.num_org_elements
        return elements * rows // int(layer.num_embeddings_per_partition)
    if elements == parameter.numel() and getattr(parameter, "fill_on_reload", False):
        return 1  # It is padded, and vLLM does not say by how much.
    return elements
