"""The group, which is a set of ranks that communicate."""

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
from ._weights import Weights
from .errors import ArgumentError

T = TypeVar("T")
P = ParamSpec("P")
Op: TypeAlias = "str | dist.ReduceOp | dist.ReduceOp.RedOpType"
Shapes: TypeAlias = Sequence[Sequence[int]]


class GroupStats(NamedTuple):
    """What one rank has done in one group. `bytes` is the total size of the tensors it sent."""

    calls: int
    bytes: int
    waiting_s: float


class Transfer(NamedTuple):
    """One send or receive of an exchange."""

    sends: bool
    tensor: Tensor
    peer: int

    @staticmethod
    def send(tensor: Tensor, peer: int) -> Transfer:
        """Returns a transfer that sends the tensor to `peer`."""
        return tuple.__new__(Transfer, (True, tensor, peer))  # twice as fast as Transfer()

    @staticmethod
    def recv(tensor: Tensor, peer: int) -> Transfer:
        """Returns a transfer that fills the tensor from `peer`."""
        return tuple.__new__(Transfer, (False, tensor, peer))


class _Asynchronous:
    """A descriptor for the `_async` form of a method: the same method, on `group._async_view`."""

    def __init__(self, operation: Callable[..., Any]) -> None:
        def start(group: Group, /, *arguments: Any, **options: Any) -> Any:
            return operation(group._async_view, *arguments, **options)

        start.__name__ = f"{operation.__name__}_async"
        start.__doc__ = f"Starts `{operation.__name__}`, and returns a Pending."
        self._operation, self._on_class = operation, start

    def __get__(self, group: Group | None, owner: type) -> Callable[..., Any]:
        if group is None:
            return self._on_class
        bound = MethodType(self._operation, group._async_view)
        vars(group)[self._on_class.__name__] = bound  # Later calls then skip this descriptor.
        return bound


def _asynchronous(
    operation: Callable[Concatenate[Group, P], T],
) -> Callable[Concatenate[Group, P], Pending[T]]:
    return cast(Any, _Asynchronous(operation))  # type: ignore[no-any-return]


class Group(Controls):
    """A set of ranks that communicate. You get one from a collection.

    Every member must call the group's collectives in the same order. A root or a peer is a rank
    within the group, unless you pass a GlobalRank. Tensors may have any strides and any dtype.
    Where a method takes them, `out` is a buffer for the result, and `timeout` overrides the group's
    for that one call.

    A shadow is a second group with the same members, for CPU tensors; see `cpu()`.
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
        """Returns this group, so that a deep copy of a module talks to the same ranks."""
        return self

    def _native_controls(self) -> _native.Group:
        return self._native

    @cached_property
    def _async_view(self) -> Group:
        """The same group, except that its operations return a Pending instead of waiting."""
        return Group(self._native.starter(), self._job)

    def name(self) -> str:
        """Returns the group's name, such as "tp", "hcp.0" or "dp.cpu"."""
        return self._native.name()

    def rank(self) -> int:
        """Returns this rank's index among the members."""
        return self._native.rank()

    def size(self) -> int:
        """Returns the number of members."""
        return self._native.size()

    def ranks(self) -> list[GlobalRank]:
        """Returns the members' global ranks, in the group's order."""
        return list(map(GlobalRank, self._native.ranks()))

    def next(self) -> int:
        """Returns the rank within the group of the next member. After the last comes the first."""
        return (self.rank() + 1) % self.size()

    def prev(self) -> int:
        """Returns the rank within the group of the previous member, wrapping around likewise."""
        return (self.rank() - 1) % self.size()

    def device(self) -> Device:
        """Returns the device whose tensors the group accepts, in addition to CPU tensors."""
        return self._native.device()

    def cpu(self) -> Group:
        """Returns the shadow: an independent group with the same members, for CPU tensors."""
        return Group(self._native.cpu(), self._job)

    def torch(self) -> dist.ProcessGroup:
        """Returns this group as a torch.distributed ProcessGroup.

        If torch has no default group yet, the collection's `world` becomes the default group.
        """
        return self._job.tables.register(self._native)

    def connect(self, peer: int | None = None) -> None:
        """Connects the group now or, given a `peer`, only the link to that member.

        The other members, or that peer, must call it too.
        """
        self._native.connect(peer)

    def is_initialized(self) -> bool:
        """Returns whether the group is connected. A group with one member always is."""
        return self._native.is_initialized()

    def backend_name(self) -> str | None:
        """Returns the backend of the group's collectives, such as "nccl", "shm" or "gloo".

        It is None until the group connects.
        """
        return self._native.backend_name()

    def close(self) -> None:
        """Finishes the calls that have started, and frees the group, its shadow and its name.

        Every member must call it.
        """
        self._native.close()
        self._job.tables.unregister_closed()

    def stats(self) -> GroupStats:
        """Returns this rank's calls, bytes and waiting time so far, not counting the shadow's."""
        return GroupStats(*self._native.stats())

    def is_closed(self) -> bool:
        """Returns whether this group itself has been closed, or destroyed through torch."""
        return self._native.is_closed()

    def all_reduce(self, tensor: Tensor, op: Op = "sum", *, timeout: Timeout | None = None) -> None:
        """Replaces each member's tensor with the reduction of all members' tensors."""
        return self._native.all_reduce(tensor, op, timeout)

    def all_reduce_fused(
        self, tensors: Sequence[Tensor], op: Op = "sum", *, timeout: Timeout | None = None
    ) -> None:
        """Reduces many tensors in place, in one operation for each dtype and device."""
        return self._native.all_reduce_fused(tensors, op, timeout)

    def reduce(
        self, tensor: Tensor, root: int, op: Op = "sum", *, timeout: Timeout | None = None
    ) -> None:
        """Reduces into the root's tensor, and leaves the other members' tensors unchanged."""
        return self._native.reduce(tensor, root, op, timeout)

    def broadcast(self, tensor: Tensor, root: int, *, timeout: Timeout | None = None) -> None:
        """Copies the root's tensor into every other member's."""
        return self._native.broadcast(tensor, root, timeout)

    def barrier(self, *, timeout: Timeout | None = None) -> None:
        """Returns once every member has called it and has finished its work on the device."""
        return self._native.barrier(timeout)

    def all_gather(
        self,
        tensor: Tensor,
        dim: int = 0,
        *,
        out: Tensor | None = None,
        timeout: Timeout | None = None,
    ) -> Tensor:
        """Concatenates the members' tensors, which have one shape, along `dim`.

        Scalars are gathered into a vector.
        """
        return self._native.all_gather(tensor, dim, out, timeout)

    def all_gather_v(
        self,
        tensor: Tensor,
        *,
        shapes: Shapes = (),
        out: Sequence[Tensor] = (),
        timeout: Timeout | None = None,
    ) -> list[Tensor]:
        """Returns every member's tensor. Their shapes may differ.

        The members first exchange their shapes, unless all of them pass `shapes`.
        """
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
        """Reduces the members' tensors, and returns this member's share along `dim`.

        The shares are equal, unless `sizes` gives the size of each.
        """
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
        """Returns every member's tensor on `root`, and an empty list elsewhere.

        The tensors' shapes may differ.
        """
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
        """Returns this member's tensor from the root's list. Only the root need know the shapes."""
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
        """Sends a part of `tensors` to each member, and returns the parts that arrive.

        Given a list, it sends one tensor to each member and returns a list. Given one tensor, it
        sends each member some of the rows, and returns the rows that arrive as one tensor.
        """
        # Test for a list first: isinstance(a_list, Tensor) is slow, because of torch's metaclass.
        if not isinstance(tensors, list) and isinstance(tensors, Tensor):
            if not shapes:
                return self._native.all_to_all(tensors, send_sizes, recv_sizes, out, timeout)
        elif not (send_sizes or recv_sizes):
            return self._native.all_to_all_list(tensors, shapes, out or (), timeout)
        raise ArgumentError("all_to_all takes sizes only with a tensor, and shapes with a list")

    def send(self, tensor: Tensor, peer: int, *, timeout: Timeout | None = None) -> None:
        """Sends the tensor to `peer`. It may block until the peer receives it.

        Sends and receives between two members are matched in order, whichever methods make them.
        """
        return self._native.send(tensor, peer, timeout)

    def recv(self, tensor: Tensor, peer: int, *, timeout: Timeout | None = None) -> None:
        """Fills the tensor with the next one that `peer` sends."""
        return self._native.recv(tensor, peer, timeout)

    def exchange(
        self, transfers: Sequence[Transfer], *, links: bool = True, timeout: Timeout | None = None
    ) -> None:
        """Runs all the transfers at once, so that their order cannot cause a deadlock.

        A transfer's peer may be this rank. With `links=False`, which both ends must pass, CUDA
        tensors go over the group's own communicator instead of a separate one for each pair of
        members.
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
        """Sends the tensor to the member `shift` places ahead, and returns the one that arrives.

        All members' tensors must have the same shape.
        """
        return self._native.ring_shift(tensor, shift, out, timeout)

    def send_dict(
        self, tensors: Mapping[str, Tensor], peer: int, *, timeout: Timeout | None = None
    ) -> None:
        """Sends named tensors to a peer, which need not know their names, shapes or dtypes."""
        return self._native.send_dict(dict(tensors), peer, timeout)

    def recv_dict(self, peer: int, *, timeout: Timeout | None = None) -> dict[str, Tensor]:
        """Returns the tensors that `peer` sent with `send_dict`, ordered by key."""
        return self._native.recv_dict(peer, timeout)

    def broadcast_dict(
        self, tensors: Mapping[str, Tensor] | None, root: int, *, timeout: Timeout | None = None
    ) -> dict[str, Tensor]:
        """Returns the root's tensors on every member, ordered by key."""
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

        `sources` and `targets` are each a module, a list of modules, a dict, which may be empty, or
        a function that returns a dict. The plan follows later changes to a module. A value in a
        dict is a whole tensor, a Shard, a DTensor, a Megatron ShardedTensor, or a list of these.

        With `strict`, a source that no target names is an error. The plan's buffers take at most
        `buffer_bytes`. Every member must call this. If anything is wrong with any member's tensors,
        all members raise the same MismatchError.
        """
        return ReshardPlan(self._native, sources, targets, buffer_bytes, strict, timeout)

    def all_gather_object(self, value: T, *, timeout: Timeout | None = None) -> list[T]:
        """Returns every member's object.

        Like all object collectives, it unpickles what it receives, so use it only with peers that
        you trust.
        """
        return self._native.all_gather_object(value, timeout)

    def broadcast_object(self, value: T, root: int, *, timeout: Timeout | None = None) -> T:
        """Returns the root's object on every member."""
        return self._native.broadcast_object(value, root, timeout)

    def gather_object(self, value: T, root: int, *, timeout: Timeout | None = None) -> list[T]:
        """Returns every member's object on `root`, and an empty list elsewhere."""
        return self._native.gather_object(value, root, timeout)

    def scatter_object(
        self, values: Sequence[T] | None, root: int, *, timeout: Timeout | None = None
    ) -> T:
        """Returns this member's object from the root's list."""
        return self._native.scatter_object(() if values is None else values, root, timeout)

    def send_object(self, value: object, peer: int, *, timeout: Timeout | None = None) -> None:
        """Sends any object that can be pickled."""
        return self._native.send_object(value, peer, timeout)

    def recv_object(self, peer: int, *, timeout: Timeout | None = None) -> Any:
        """Returns the object that `peer` sent with `send_object`."""
        return self._native.recv_object(peer, timeout)

    def serve(
        self,
        name: str,
        function: Callable[..., object],
        *,
        ordered: bool = False,
        max_pending: int = 1024,
    ) -> None:
        """Lets the members call `function` by `name`, until `unserve` or `close`.

        The calls run on the library's threads. With `ordered`, they run one at a time, in order of
        arrival. At most `max_pending` calls may be running or waiting.
        """
        if not callable(function):
            raise ArgumentError(f"serve takes a name and a function, not {function!r}")
        self._native.serve(name, function, ordered, max_pending)

    def unserve(self, name: str) -> None:
        """Stops serving the function. Calls that have already arrived still run."""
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
        """Runs the function that `peer` serves as `name`, and returns its result.

        Only plain data and tensors can be sent, because nothing is pickled. `timeout` is the
        call's own limit; to give the function an argument of that name, pass `rankmesh.Keywords`.
        """
        return self._native.call(peer, name, arguments, keywords, timeout)

    def call_all(
        self, name: str, /, *arguments: object, timeout: Timeout | None = None, **keywords: object
    ) -> list[Any]:
        """Calls the function on every member at once, and returns each result or rankmesh.Error."""
        return self._native.call_all(name, arguments, keywords, timeout)

    def call_all_checked(
        self, name: str, /, *arguments: object, timeout: Timeout | None = None, **keywords: object
    ) -> list[Any]:
        """Works as `call_all`, but raises the first error as soon as it arrives."""
        return self._native.call_all_checked(name, arguments, keywords, timeout)

    def remote(self, function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
        """Applies `rankmesh.remote` to this group: `@group.remote` or `@group.remote(peer=0)`."""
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
