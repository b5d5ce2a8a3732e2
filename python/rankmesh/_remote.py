"""The decorator that makes a function, or a method, run on a peer."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from . import _native
from ._controls import Timeout
from ._job import Job
from .errors import ArgumentError

Function = Callable[..., Any]


class Group(Protocol):
    """What the decorator needs of a group, whose own `remote` calls it."""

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
    """A decorator that serves a function, and makes calling it run the peer's of that name.

    `peer` is by default the other member of a group of two. `preprocess` runs on the caller, from
    the arguments to those that travel: a tuple of them, or the only one. `postprocess` runs on the
    peer, from the result to the one that travels.

    A method is served once its object is constructed, and a rank's n-th object calls the peer's
    n-th. For a method, `group` may be a function that takes the object.
    """
    options = _Options(peer, timeout, preprocess, postprocess, ordered)

    def decorate(function: Function) -> Any:
        scope = getattr(function, "__qualname__", "").rpartition(".")[0]
        if scope and not scope.endswith("<locals>") and not hasattr(function, "__self__"):
            return _RemoteMethod(
                function, name or f"{scope.rpartition('.')[2]}.{function.__name__}", group, options
            )
        if callable(group):
            raise ArgumentError("only a method can take its group from its object")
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
                f"{native.name()} has {native.size()} members, so there is no one other; give "
                "the `peer`"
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


class _RemoteMethod:
    def __init__(
        self,
        function: Function,
        name: str,
        group: Group | Callable[[Any], Group],
        options: _Options,
    ) -> None:
        self.__doc__ = function.__doc__
        self._function = function
        self._name = name
        self._group = group
        self._options = options

    def __set_name__(self, owner: type, name: str) -> None:
        _serve_when_constructed(owner)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else self.bind(instance)

    def bind(self, instance: object) -> Function:
        group = self._group(instance) if callable(self._group) else self._group
        # The service keeps the object alive, so its id stays its own.
        bound = group._job.remote_methods.setdefault((group._native.name(), self._name), {})
        if id(instance) not in bound:
            name = f"{self._name}#{len(bound) + 1}" if bound else self._name
            bound[id(instance)] = self._options.wrap(group, name, self._function.__get__(instance))
        return bound[id(instance)]


def _serve_when_constructed(owner: Any) -> None:
    """Follows `__init__` of the class and of its subclasses.

    It is wrapped only when the first object is made, since a dataclass has none before.
    """
    allocate = owner.__new__

    @functools.wraps(allocate)
    def new(cls: Any, *arguments: Any, **keywords: Any) -> Any:
        if getattr(cls.__init__, "_serves_for", None) is not cls:
            cls.__init__ = _init_that_serves(cls)
        return (
            allocate(cls) if allocate is object.__new__ else allocate(cls, *arguments, **keywords)
        )

    owner.__new__ = staticmethod(new)


def _init_that_serves(cls: Any) -> Function:
    initialize = cls.__init__

    @functools.wraps(initialize)
    def init(self: object, *arguments: Any, **keywords: Any) -> None:
        initialize(self, *arguments, **keywords)
        for name in dir(cls) if type(self) is cls else ():
            if isinstance(method := getattr(cls, name, None), _RemoteMethod):
                method.bind(self)

    vars(init)["_serves_for"] = cls
    return init
