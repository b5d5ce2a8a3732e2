"""The decorator that makes a function, or a method, run on a peer."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from . import _native
from ._controls import Timeout
from ._job import Job
from ._patching import wrapped
from .errors import ArgumentError

Function = Callable[..., Any]


class Keywords(dict[str, object]):
    """Keyword arguments for a served function, which may have any names.

    Pass it among a call's positional arguments. `call(1, "run", Keywords(timeout=5), timeout=60)`
    runs `run(timeout=5)`, and waits for it for up to 60 seconds.
    """


class Group(Protocol):
    """The part of a group that the decorator needs. Importing `Group` would be circular."""

    _native: _native.Group
    _job: Job

    def serve(self, name: str, function: Function, *, ordered: bool) -> None: ...


def remote(
    group: Group | Callable[[Any], Group],
    *,
    name: str | None = None,
    peer: int | None = None,
    timeout: Timeout | None = None,
    preprocess: Function | None = None,
    postprocess: Function | None = None,
    ordered: bool = False,
) -> Callable[[Function], Any]:
    """Returns a decorator that serves a function, and makes calls of it run on a peer.

    The peer runs the function that it serves under the same name. `peer` is by default the other
    member of a group of two. `preprocess` runs on the caller: it takes the call's arguments, and
    returns the argument to send, or a tuple of them. `postprocess` runs on the peer: it takes the
    function's result, and returns the value to send back.

    A method is served once its object has been constructed, and a rank's n-th object calls the
    peer's n-th object. For a method, `group` may also be a function that takes the object and
    returns a group.
    """
    options = _Options(peer, timeout, preprocess, postprocess, ordered)

    def decorate(function: Function) -> Any:
        scope = getattr(function, "__qualname__", "").rpartition(".")[0]
        if scope and not scope.endswith("<locals>") and not hasattr(function, "__self__"):
            method_name = name or f"{scope.rpartition('.')[2]}.{function.__name__}"
            return _RemoteMethod(function, method_name, group, options)
        if callable(group):
            raise ArgumentError("`group` may be a function only on a method; pass the group itself")
        return options.wrap(group, name or function.__name__, function)

    return decorate


@dataclass(frozen=True)
class _Options:
    peer: int | None
    timeout: Timeout | None
    preprocess: Function | None
    postprocess: Function | None
    ordered: bool

    def wrap(self, group: Group, name: str, function: Function) -> Function:
        native = group._native
        if self.peer is None and native.size() != 2:
            raise ArgumentError(
                f"{native.name()} has {native.size()} members, and only a group of two has a "
                "default peer; pass `peer`"
            )
        peer = 1 - native.rank() if self.peer is None else self.peer

        @functools.wraps(function)
        def run_here(*arguments: Any, **keywords: Any) -> Any:
            result = function(*arguments, **keywords)
            return self.postprocess(result) if self.postprocess else result

        @functools.wraps(function)
        def run_there(*arguments: Any, **keywords: Any) -> Any:
            if self.preprocess:
                given = self.preprocess(*arguments, **keywords)
                arguments, keywords = given if isinstance(given, tuple) else (given,), {}
            return native.call(peer, name, arguments, keywords, self.timeout)

        group.serve(name, run_here, ordered=self.ordered)
        return run_there


@dataclass(eq=False)
class _RemoteMethod:
    function: Function
    name: str
    group: Group | Callable[[Any], Group]
    options: _Options

    def __post_init__(self) -> None:
        self.__doc__ = self.function.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        _serve_when_constructed(owner)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else self.bind(instance)

    def bind(self, instance: object) -> Function:
        group = self.group(instance) if callable(self.group) else self.group
        # Serving the method keeps the object alive, so no other object can get its id.
        bound = group._job.remote_methods.setdefault((group._native.name(), self.name), {})
        if id(instance) not in bound:
            name = f"{self.name}#{len(bound) + 1}" if bound else self.name
            bound[id(instance)] = self.options.wrap(group, name, self.function.__get__(instance))
        return bound[id(instance)]


def _serve_when_constructed(owner: Any) -> None:
    """Makes the class and its subclasses serve their remote methods at the end of `__init__`.

    We wrap `__init__` only when the first object is made, because a dataclass does not have it yet
    while its class is being defined.
    """

    def new(allocate: Function, cls: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if getattr(cls.__init__, "_serves_for", None) is not cls:
            cls.__init__ = wrapped(cls.__init__, functools.partial(_init_and_serve, cls))
            vars(cls.__init__)["_serves_for"] = cls
        if allocate is object.__new__:
            return allocate(cls)
        return allocate(cls, *arguments, **keywords)

    owner.__new__ = staticmethod(wrapped(owner.__new__, new))


def _init_and_serve(cls: type, init: Function, self: object, /, *given: Any, **named: Any) -> None:
    init(self, *given, **named)
    for name in dir(cls) if type(self) is cls else ():
        if isinstance(method := getattr(cls, name, None), _RemoteMethod):
            method.bind(self)
