"""The three ways in which the trainer's first rank can reach a vLLM's controls."""

import builtins
import functools
import json
import urllib.error
import urllib.parse
import urllib.request
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPException
from typing import Any, Protocol

from .._group import Group
from ..errors import ArgumentError, RemoteError

_SERVED_NAME = "rankmesh.vllm"


class UnreachableError(Exception):
    """Nothing listens at the server's address, perhaps because it is still starting."""


class Server(Protocol):
    """A vLLM's controls. `str` of it names it in errors."""

    def call(self, route: str, arguments: dict[str, Any]) -> Any:
        """Does what vLLM's HTTP route of this name does, and returns the route's answer."""


@dataclass(frozen=True)
class Served:
    """The `LLM` that member `peer` of `group` has passed to `serve`."""

    group: Group
    peer: int


def serve(llm: Any, group: Group) -> None:
    """Lets a WeightSender on another member of `group` update this `vllm.LLM`.

    It returns at once, and the updates run on rankmesh's threads. An `LLM` is not thread-safe, so
    it must not generate during an update.
    """
    group.serve(_SERVED_NAME, _LocalServer(llm).call, ordered=True)


def server_for(given: object, timeout_s: float) -> Server:
    if isinstance(given, str):
        return _HttpServer(given, timeout_s)
    if isinstance(given, Served):
        return _RemoteServer(given, timeout_s)
    return _LocalServer(given)


class _HttpServer:
    def __init__(self, url: str, timeout_s: float) -> None:
        if not _is_http(url):
            raise ArgumentError(f"a server's URL looks like http://HOST:PORT, and not {url!r}")
        self._url, self._timeout_s = url.rstrip("/"), timeout_s
        # The workers connect to the trainer directly, so a proxy could only be in the way.
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def __str__(self) -> str:
        return f"vLLM at {self._url}"

    def call(self, route: str, arguments: dict[str, Any]) -> Any:
        query = f"?{urllib.parse.urlencode(arguments)}" if route == "pause" else ""
        body = None if route == "get_world_size" else json.dumps(arguments).encode()
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{self._url}/{route}{query}", body, headers)
        try:
            with self._opener.open(request, timeout=self._timeout_s) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            raise RuntimeError(_reason_for(error)) from None
        except urllib.error.URLError as error:
            if isinstance(error.reason, builtins.TimeoutError):
                raise error.reason from None
            raise UnreachableError(f"it cannot be reached: {error.reason}") from None
        except (ConnectionError, HTTPException) as error:
            raise RuntimeError(f"it closed the connection: {error!r}") from None


def _is_http(url: str) -> bool:
    try:
        parts = urllib.parse.urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:  # The port is not a number, for example.
        return False


def _reason_for(error: urllib.error.HTTPError) -> str:
    if error.code == HTTPStatus.NOT_FOUND:
        return "it has no such route; start it with the variable VLLM_SERVER_DEV_MODE=1"
    text = error.read().decode(errors="replace")
    try:
        return str(json.loads(text)["error"]["message"])
    except (ValueError, LookupError, TypeError):
        return f"HTTP status {error.code}: {text[:2000]}"


class _LocalServer:
    """An `LLM` generates only within a call, so it has nothing to pause."""

    def __init__(self, llm: Any) -> None:
        if not hasattr(llm, "init_weight_transfer_engine") or not hasattr(llm, "llm_engine"):
            raise ArgumentError(
                f"a server is a URL, a vllm.LLM or a rankmesh.vllm.Served, and not {llm!r}"
            )
        self._llm = llm

    def __str__(self) -> str:
        return "the LLM"

    def call(self, route: str, arguments: dict[str, Any]) -> Any:
        llm = self._llm
        routes = {
            "get_world_size": lambda: {"world_size": llm.get_world_size()},
            "init_weight_transfer_engine": functools.partial(
                llm.init_weight_transfer_engine, arguments
            ),
            "pause": self._clear_caches,
            "start_weight_update": llm.start_weight_update,
            "update_weights": functools.partial(llm.update_weights, arguments),
            "finish_weight_update": functools.partial(llm.finish_weight_update, **arguments),
            "resume": lambda: None,
        }
        return routes[route]()

    def _clear_caches(self) -> None:
        if self._llm.llm_engine.has_unfinished_requests():
            raise RuntimeError("it has unfinished requests; wait for them before the update")
        if not self._llm.reset_prefix_cache(reset_connector=True):
            raise RuntimeError("it could not clear its prefix cache")
        self._llm.reset_encoder_cache()


class _RemoteServer:
    def __init__(self, served: Served, timeout_s: float) -> None:
        self._served, self._timeout_s = served, timeout_s

    def __str__(self) -> str:
        return f"the LLM on member {self._served.peer} of {self._served.group.name()}"

    def call(self, route: str, arguments: dict[str, Any]) -> Any:
        group, peer = self._served.group, self._served.peer
        try:
            return group.call(peer, _SERVED_NAME, route, arguments, timeout=self._timeout_s)
        except RemoteError as error:
            raise RuntimeError(error.reason) from error
