"""Measures processes that share one GPU: a weight update, and an all-reduce."""

import ctypes
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from gpu_ranks import ledger, on_ranks
from torch import Tensor, nn
from torch.multiprocessing.reductions import reduce_tensor

import rankmesh

Shapes = Mapping[str, tuple[int, ...]]
Samples = dict[str, list[float]]


def _llama_3_8b() -> Iterator[tuple[str, tuple[int, ...]]]:
    hidden, kv, ffn, vocabulary = 4096, 1024, 14336, 128256
    yield from {"embedding": (vocabulary, hidden), "head": (vocabulary, hidden)}.items()
    yield "norm", (hidden,)
    for layer in range(32):
        for name, rows in {
            "q": hidden,
            "k": kv,
            "v": kv,
            "o": hidden,
            "gate": ffn,
            "up": ffn,
        }.items():
            yield f"{layer}.{name}", (rows, hidden)
        yield f"{layer}.down", (hidden, ffn)
        yield from ((f"{layer}.{name}", (hidden,)) for name in ("attention_norm", "mlp_norm"))


MODELS: dict[str, Shapes] = {
    "dense": dict(_llama_3_8b()),
    "expert": {
        f"{layer}.{expert}.{name}": (768, 2048)
        for layer in range(12)
        for expert in range(128)
        for name in ("gate", "up", "down")
    },
}
ALL_REDUCE_SIZES = {"4 B": 4, "64 MiB": 64 << 20}


def _times(group: rankmesh.Group, call: Callable[[], object], turns: int) -> list[float]:
    """Returns, for each turn, the seconds until the GPU has finished the call on every rank."""

    def settle() -> float:
        torch.cuda.synchronize()
        group.cpu().barrier()
        return time.perf_counter()

    times = []
    for _ in range(turns):
        start = settle()
        call()
        times.append(settle() - start)
    return times


class _TorchIpc:
    """Moves weights from rank 0 to rank 1 with torch's CUDA IPC, as RL frameworks do."""

    def __init__(self, group: rankmesh.Group, weights: list[Tensor]) -> None:
        self._cpu, self._weights, self._sends = group.cpu(), weights, group.rank() == 0

    def _opened(self, tensors: list[Tensor]) -> list[Tensor]:
        """Returns the sender's `tensors`, on both ranks."""
        handles: Any = list(map(reduce_tensor, tensors)) if self._sends else None
        handles = self._cpu.broadcast_object(handles, 0)
        return tensors if self._sends else [rebuild(*arguments) for rebuild, arguments in handles]

    def by_handles(self) -> Callable[[], None]:
        def update() -> None:
            for weight, source in zip(self._weights, self._opened(self._weights), strict=True):
                if not self._sends:
                    weight.copy_(source)
            torch.cuda.synchronize()

        return update

    def by_buckets(self, elements: int) -> Callable[[], None]:
        (bucket,) = self._opened([self._weights[0].new_empty(elements if self._sends else 0)])
        fillings: list[list[tuple[Tensor, slice]]] = []
        end = elements
        for weight in self._weights:
            if end + weight.numel() > elements:
                fillings.append([])
                end = 0
            fillings[-1].append((weight, slice(end, end := end + weight.numel())))

        def update() -> None:
            for filling in fillings:
                for packs in True, False:
                    for weight, place in filling if packs == self._sends else ():
                        staged = bucket[place].view_as(weight)
                        staged.copy_(weight) if packs else weight.copy_(staged)
                    torch.cuda.synchronize()
                    self._cpu.barrier()

        return update

    def by_one_fused_copy(self) -> Callable[[], object]:
        sources = self._opened(self._weights)
        return lambda: None if self._sends else torch._foreach_copy_(self._weights, sources)


def update_times(shapes: Shapes, *, turns: int = 7, ipc: bool = True) -> Samples:
    """Times moving bfloat16 weights between two processes. Without `ipc`, it times no peer."""

    def measure(rank: int) -> Samples:
        os.environ["NCCL_HOSTID"] = f"rank{rank}"
        with rankmesh.init({"runtime": {"ipc": ipc}}, device="cuda") as pgs:
            values = {name: number % 251 + 1 for number, name in enumerate(shapes)}
            own = {
                name: torch.full(shape, values[name], dtype=torch.bfloat16, device="cuda")
                for name, shape in shapes.items()
            }
            peer = _TorchIpc(pgs.world, list(own.values()))
            bucket = min(1 << 30, sum(map(math.prod, shapes.values())))
            contenders: dict[str, Callable[[], Callable[[], object]]] = {
                "rankmesh": lambda: pgs.world.plan_reshard(*(({}, own) if rank else (own, {}))).run,
                "handles": peer.by_handles,
                "buckets": partial(peer.by_buckets, bucket),
                "fused": peer.by_one_fused_copy,
            }
            samples = {}
            for name in contenders if ipc else ["rankmesh"]:
                update = contenders[name]()
                _times(pgs.world, update, 2 if ipc else 1)
                if rank == 1:
                    torch._foreach_zero_(list(own.values()))
                samples[name] = _times(pgs.world, update, turns)
                is_right = torch.stack([(own[key] == value).all() for key, value in values.items()])
                if not is_right.all():
                    raise AssertionError(f"{name} gave wrong weights")
            return samples

    return on_ranks(2, measure, gpus=1, limit=300)[1]


def all_reduce_times(ranks: int, sizes: Mapping[str, int], *, turns: int = 7) -> Samples:
    """Times all-reduces of CUDA tensors among ranks on one GPU, by "SIZE/CONTENDER"."""
    calls = 4

    def measure(_rank: int) -> Samples:
        samples = {}
        dist.init_process_group("gloo")
        with rankmesh.init(device="cuda") as pgs:
            for size, count in sizes.items():
                x = torch.empty(count // 4, device="cuda")
                for name, group in {"gloo": dist.group.WORLD, "torch()": pgs.dp.torch()}.items():

                    def several(x: Tensor = x, group: Any = group) -> None:
                        x.fill_(1)
                        for _ in range(calls):
                            dist.all_reduce(x, group=group)

                    times = _times(pgs.world, several, 1 + turns)[1:]
                    samples[f"{size}/{name}"] = [each / calls for each in times]
                    if not (x == ranks**calls).all():
                        raise AssertionError(f"{name} gave a wrong sum")
        dist.destroy_process_group()
        return samples

    return on_ranks(ranks, measure, gpus=1, limit=300)[0]


def _module_of(weights: Mapping[str, Tensor]) -> nn.Module:
    """Returns a tree of modules in which each weight has a module of its own."""
    root = nn.ModuleDict()
    for name, weight in weights.items():
        module = root
        for part in name.split("."):
            if part not in module:
                module[part] = nn.ModuleDict()
            module = module[part]  # type: ignore[assignment]
        module.weight = nn.Parameter(weight)
    return root


def simulated_update(shapes: Shapes, *, as_module: bool, turns: int = 21) -> dict[str, float]:
    """Returns what the receiver does in one update, with every tensor shrunk to 1 KiB.

    Its "host time" is the median time of a run when the simulated GPU takes none.
    """

    def measure(rank: int) -> dict[str, float]:
        with rankmesh.init(device="cuda") as pgs:
            own = {name: torch.empty(512, dtype=torch.bfloat16, device="cuda") for name in shapes}
            given = _module_of(own) if as_module else own
            move = pgs.world.plan_reshard(*(({}, given) if rank else (given, {})))
            _times(pgs.world, move.run, 2)
            before = ledger()
            _times(pgs.world, move.run, 1)
            counts = ("kernels", "flag_waits", "bytes_copied")
            found = {name: float(ledger()[name] - before[name]) for name in counts}
            ctypes.CDLL(None).simgpu_set_instant(True)
            return found | {"host time": sorted(_times(pgs.world, move.run, turns))[turns // 2]}

    return on_ranks(2, measure, gpus=1)[1]
