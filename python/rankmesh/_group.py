"""A set of ranks that communicate."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from types import MethodType
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeAlias, TypeVar, cast, overload

import torch.distributed as dist
from torch import Tensor
from torch import device as Device

from . import _native, _remote
from ._controls import Controls, Timeout
from ._job import Job
from ._native import Pending
from ._ranks import GlobalRank
from ._reshard import ReshardPlan
from ._transfer import Transfer
from ._weights import Weights
from .errors import ArgumentError

T = TypeVar("T")
P = ParamSpec("P")
Op: TypeAlias = "str | dist.ReduceOp | dist.ReduceOp.RedOpType"
Shapes: TypeAlias = Sequence[Sequence[int]]


class GroupStats(NamedTuple):
    """What one rank has done in one group. `bytes` are those of the tensors that it sent."""

    calls: int
    bytes: int
    waiting_s: float


class _Asynchronous:
    """The `_async` form of a method. On an instance it is that method of the instance's twin."""

    def __init__(self, operation: Callable[..., Any]) -> None:
        def start(group: Group, /, *arguments: Any, **options: Any) -> Any:
            return operation(group._async_view, *arguments, **options)

        start.__name__ = f"{operation.__name__}_async"
        start.__doc__ = f"Starts `{operation.__name__}`, and returns a Pending."
        self._operation, self._on_class = operation, start

    def __get__(self, group: Group | None, owner: type) -> Callable[..., Any]:
        if group is None:
            return self._on_class
        bound = vars(group)[self._on_class.__name__] = MethodType(
            self._operation, group._async_view
        )
        return bound


def _asynchronous(
    operation: Callable[Concatenate[Group, P], T],
) -> Callable[Concatenate[Group, P], Pending[T]]:
    return cast(Any, _Asynchronous(operation))  # type: ignore[no-any-return]


class Group(Controls):
    """A set of ranks that communicate. Get one from a collection.

    Every member issues the group's collectives in the same order. Roots and peers are ranks within
    the group, unless they are a GlobalRank. Tensors may have any strides and any dtype. `out` is a
    buffer to write the result into, and `timeout` replaces the group's for one call.
    """

    def __init__(self, native: _native.Group, job: Job) -> None:
        self._native = native
        self._job = job

    def __repr__(self) -> str:
        return f"<Group {self._native.describe()}, as its rank {self.rank()}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Group) and self._native.same(other._native)

    def __hash__(self) -> int:
        return hash(self.name())

    def __deepcopy__(self, memo: object) -> Group:
        """A copy of a module talks to the same ranks."""
        return self

    def _native_controls(self) -> _native.Group:
        return self._native

    @cached_property
    def _async_view(self) -> Group:
        """A twin whose operations start, and return a Pending in place of their result."""
        return Group(self._native.starter(), self._job)

    def name(self) -> str:
        """Such as "tp", "hcp.0" or "dp.cpu"."""
        return self._native.name()

    def rank(self) -> int:
        """This rank's place among the members."""
        return self._native.rank()

    def size(self) -> int:
        """How many members there are."""
        return self._native.size()

    def ranks(self) -> list[GlobalRank]:
        """The members' job-wide ranks, in the group's order."""
        return list(map(GlobalRank, self._native.ranks()))

    def next(self) -> int:
        """The member after this one. It wraps around."""
        return (self.rank() + 1) % self.size()

    def prev(self) -> int:
        """The member before this one. It wraps around."""
        return (self.rank() - 1) % self.size()

    def device(self) -> Device:
        """The one device, beside the CPU, whose tensors it takes."""
        return self._native.device()

    def cpu(self) -> Group:
        """The shadow: an independent group of the same members, for CPU tensors."""
        return Group(self._native.cpu(), self._job)

    def torch(self) -> dist.ProcessGroup:
        """This group as torch.distributed's. If torch has no default group, `world` becomes it."""
        return self._job.tables.register(self._native)

    def connect(self, peer: int | None = None) -> None:
        """Connects the group, or its link to `peer`, now. The other ends call it too."""
        self._native.connect(peer)

    def is_initialized(self) -> bool:
        """Whether the communicator is connected. A group of one needs none, so it is."""
        return self._native.is_initialized()

    def backend_name(self) -> str | None:
        """What carries its collectives, such as "nccl", "shm" or "gloo". None until it connects."""
        return self._native.backend_name()

    def close(self) -> None:
        """Finishes the calls that have started, and frees the group, its shadow and its name.

        Every member calls it.
        """
        self._native.close()
        self._job.tables.unregister_closed()

    def stats(self) -> GroupStats:
        """This rank's calls, bytes and waiting time so far. The shadow has its own."""
        return GroupStats(*self._native.stats())

    def is_closed(self) -> bool:
        """Whether the group itself has been closed, or destroyed by torch."""
        return self._native.is_closed()

    def all_reduce(self, tensor: Tensor, op: Op = "sum", *, timeout: Timeout | None = None) -> None:
        """Reduces in place."""
        return self._native.all_reduce(tensor, op, timeout)

    def all_reduce_fused(
        self, tensors: Sequence[Tensor], op: Op = "sum", *, timeout: Timeout | None = None
    ) -> None:
        """Reduces many tensors in place, in one operation for each dtype and device."""
        return self._native.all_reduce_fused(tensors, op, timeout)

    def reduce(
        self, tensor: Tensor, root: int, op: Op = "sum", *, timeout: Timeout | None = None
    ) -> None:
        """Reduces in place on `root`, and leaves the other tensors alone."""
        return self._native.reduce(tensor, root, op, timeout)

    def broadcast(self, tensor: Tensor, root: int, *, timeout: Timeout | None = None) -> None:
        """Fills the tensor with the root's."""
        return self._native.broadcast(tensor, root, timeout)

    def barrier(self, *, timeout: Timeout | None = None) -> None:
        """Returns once every member is here, and its work on the device is done."""
        return self._native.barrier(timeout)

    def all_gather(
        self,
        tensor: Tensor,
        dim: int = 0,
        *,
        out: Tensor | None = None,
        timeout: Timeout | None = None,
    ) -> Tensor:
        """Concatenates tensors of one shape. Scalars give a vector."""
        return self._native.all_gather(tensor, dim, out, timeout)

    def all_gather_v(
        self,
        tensor: Tensor,
        *,
        shapes: Shapes = (),
        out: Sequence[Tensor] = (),
        timeout: Timeout | None = None,
    ) -> list[Tensor]:
        """Every member's tensor, of any shape. The shapes travel first, unless all give them."""
        return self._native.all_gather_v(tensor, shapes, out, timeout)

    def reduce_scatter(
        self,
        tensor: Tensor,
        op: Op = "sum",
        dim: int = 0,
        *,
        sizes: Sequence[int] = (),
        out: Tensor | None = None,
        timeout: Timeout | None = None,
    ) -> Tensor:
        """This member's share of the reduction. `sizes` gives unequal shares of `dim`."""
        return self._native.reduce_scatter(tensor, op, dim, sizes, out, timeout)

    def gather(
        self,
        tensor: Tensor,
        root: int,
        *,
        shapes: Shapes = (),
        out: Sequence[Tensor] = (),
        timeout: Timeout | None = None,
    ) -> list[Tensor]:
        """Every member's tensor, of any shape, on `root`. Elsewhere the list is empty."""
        return self._native.gather(tensor, root, shapes, out, timeout)

    def scatter(
        self,
        tensors: Sequence[Tensor] | None,
        root: int,
        *,
        shapes: Shapes = (),
        out: Tensor | None = None,
        timeout: Timeout | None = None,
    ) -> Tensor:
        """This member's tensor from the root's list. Only the root needs to know the shapes."""
        return self._native.scatter(() if tensors is None else tensors, root, shapes, out, timeout)

    @overload
    def all_to_all(
        self,
        tensors: Tensor,
        send_sizes: Sequence[int] = (),
        recv_sizes: Sequence[int] = (),
        *,
        out: Tensor | None = None,
        timeout: Timeout | None = None,
    ) -> Tensor: ...
    @overload
    def all_to_all(
        self,
        tensors: Sequence[Tensor],
        *,
        shapes: Shapes = (),
        out: Sequence[Tensor] | None = None,
        timeout: Timeout | None = None,
    ) -> list[Tensor]: ...
    def all_to_all(
        self,
        tensors: Tensor | Sequence[Tensor],
        send_sizes: Sequence[int] = (),
        recv_sizes: Sequence[int] = (),
        *,
        shapes: Shapes = (),
        out: Any = None,
        timeout: Timeout | None = None,
    ) -> Tensor | list[Tensor]:
        """Sends each member its tensor of a list, or its rows of one tensor."""
        # Asking whether a list is a Tensor is slow, because torch's metaclass answers.
        if not isinstance(tensors, list) and isinstance(tensors, Tensor):
            if not shapes:
                return self._native.all_to_all(tensors, send_sizes, recv_sizes, out, timeout)
        elif not (send_sizes or recv_sizes):
            return self._native.all_to_all_list(tensors, shapes, out or (), timeout)
        raise ArgumentError("all_to_all takes sizes with one tensor, and shapes with a list")

    def send(self, tensor: Tensor, peer: int, *, timeout: Timeout | None = None) -> None:
        """Sends and receives of every form match in order. A send may wait for its receive."""
        return self._native.send(tensor, peer, timeout)

    def recv(self, tensor: Tensor, peer: int, *, timeout: Timeout | None = None) -> None:
        """Fills the tensor."""
        return self._native.recv(tensor, peer, timeout)

    def exchange(
        self, transfers: Sequence[Transfer], *, links: bool = True, timeout: Timeout | None = None
    ) -> None:
        """Runs all transfers at once, so their order cannot deadlock. A peer may be this rank.

        Without `links`, CUDA tensors go over the group's own communicator, at both ends.
        """
        return self._native.exchange(transfers, links, timeout)

    def ring_shift(
        self,
        tensor: Tensor,
        shift: int = 1,
        *,
        out: Tensor | None = None,
        timeout: Timeout | None = None,
    ) -> Tensor:
        """Sends to the member `shift` places on, and returns what arrives, of the same shape."""
        return self._native.ring_shift(tensor, shift, out, timeout)

    def send_dict(
        self, tensors: Mapping[str, Tensor], peer: int, *, timeout: Timeout | None = None
    ) -> None:
        """Sends tensors to a receiver that knows nothing about them."""
        return self._native.send_dict(dict(tensors), peer, timeout)

    def recv_dict(self, peer: int, *, timeout: Timeout | None = None) -> dict[str, Tensor]:
        """What `send_dict` sent, in the order of the keys."""
        return self._native.recv_dict(peer, timeout)

    def broadcast_dict(
        self, tensors: Mapping[str, Tensor] | None, root: int, *, timeout: Timeout | None = None
    ) -> dict[str, Tensor]:
        """The root's tensors, in the order of the keys."""
        return self._native.broadcast_dict(dict(tensors or {}), root, timeout)

    def plan_reshard(
        self,
        sources: Weights,
        targets: Weights,
        *,
        strict: bool = False,
        buffer_bytes: int = _native.DEFAULT_BUFFER_BYTES,
        timeout: Timeout | None = None,
    ) -> ReshardPlan:
        """Plans how to fill every member's targets from the members' sources of the same names.

        Each is a module, which is followed as it changes, a list of modules, a dict, perhaps empty,
        or a function that gives a dict. A dict's value is a whole tensor, a Shard, a DTensor, a
        Megatron ShardedTensor, or a list of these. With `strict`, a source that no target names is
        an error. The plan's buffers take `buffer_bytes` at most. Every member calls it, and
        whatever is wrong with any member's tensors is the same MismatchError on all.
        """
        return ReshardPlan(self._native, sources, targets, buffer_bytes, strict, timeout)

    def all_gather_object(self, value: T, *, timeout: Timeout | None = None) -> list[T]:
        """Every member's object. Like all object collectives it unpickles, so trust the peers."""
        return self._native.all_gather_object(value, timeout)

    def broadcast_object(self, value: T, root: int, *, timeout: Timeout | None = None) -> T:
        """The root's object."""
        return self._native.broadcast_object(value, root, timeout)

    def gather_object(self, value: T, root: int, *, timeout: Timeout | None = None) -> list[T]:
        """Every member's object on `root`. Elsewhere the list is empty."""
        return self._native.gather_object(value, root, timeout)

    def scatter_object(
        self, values: Sequence[T] | None, root: int, *, timeout: Timeout | None = None
    ) -> T:
        """This member's object from the root's list."""
        return self._native.scatter_object(() if values is None else values, root, timeout)

    def send_object(self, value: object, peer: int, *, timeout: Timeout | None = None) -> None:
        """Sends any object that can be pickled."""
        return self._native.send_object(value, peer, timeout)

    def recv_object(self, peer: int, *, timeout: Timeout | None = None) -> Any:
        """What `send_object` sent."""
        return self._native.recv_object(peer, timeout)

    def serve(
        self,
        name: str,
        function: Callable[..., object],
        *,
        ordered: bool = False,
        max_pending: int = 1024,
    ) -> None:
        """Lets the members call `function`, on the library's threads, until `unserve` or `close`.

        An `ordered` one runs one call at a time, in order of arrival.
        """
        if not callable(function):
            raise ArgumentError(f"serve takes a name and a function, not {function!r}")
        self._native.serve(name, function, ordered, max_pending)

    def unserve(self, name: str) -> None:
        """Ends the service. Calls that have arrived still run."""
        self._native.unserve(name)

    def call(
        self,
        peer: int,
        name: str,
        /,
        *arguments: object,
        timeout: Timeout | None = None,
        **keywords: object,
    ) -> Any:
        """Runs the peer's function. Only data travels: nothing is pickled."""
        return self._native.call(peer, name, arguments, keywords, timeout)

    def call_all(
        self, name: str, /, *arguments: object, timeout: Timeout | None = None, **keywords: object
    ) -> list[Any]:
        """Calls every member at once, and returns each one's result or rankmesh.Error."""
        return self._native.call_all(name, arguments, keywords, timeout)

    def call_all_checked(
        self, name: str, /, *arguments: object, timeout: Timeout | None = None, **keywords: object
    ) -> list[Any]:
        """Like `call_all`, but raises the first error as soon as it comes."""
        return self._native.call_all_checked(name, arguments, keywords, timeout)

    def remote(self, function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
        """`rankmesh.remote` on this group: `@group.remote`, or `@group.remote(peer=0)`."""
        decorate = _remote.remote(self, **options)
        return decorate if function is None else decorate(function)

    all_to_all_async: Callable[..., Pending[Any]] = _asynchronous(all_to_all)
    all_reduce_async = _asynchronous(all_reduce)
    all_reduce_fused_async = _asynchronous(all_reduce_fused)
    reduce_async = _asynchronous(reduce)
    broadcast_async = _asynchronous(broadcast)
    barrier_async = _asynchronous(barrier)
    all_gather_async = _asynchronous(all_gather)
    all_gather_v_async = _asynchronous(all_gather_v)
    reduce_scatter_async = _asynchronous(reduce_scatter)
    gather_async = _asynchronous(gather)
    scatter_async = _asynchronous(scatter)
    send_async = _asynchronous(send)
    recv_async = _asynchronous(recv)
    exchange_async = _asynchronous(exchange)
    ring_shift_async = _asynchronous(ring_shift)
    send_dict_async = _asynchronous(send_dict)
    recv_dict_async = _asynchronous(recv_dict)
    broadcast_dict_async = _asynchronous(broadcast_dict)
    all_gather_object_async = _asynchronous(all_gather_object)
    broadcast_object_async = _asynchronous(broadcast_object)
    gather_object_async = _asynchronous(gather_object)
    scatter_object_async = _asynchronous(scatter_object)
    send_object_async = _asynchronous(send_object)
    recv_object_async = _asynchronous(recv_object)
    call_async = _asynchronous(call)
