"""Calls all the vLLM servers of a WeightSender at once."""

import builtins
import contextlib
import threading
import time
from collections.abc import Callable
from concurrent import futures
from typing import Any

from ..errors import CommunicationError, PeerError, SetupError, TimeoutError, Verdict
from ._connection import LOST_CONTACT
from ._servers import Server, UnreachableError

_INIT = "init_weight_transfer_engine"
_RETRY_S = 0.2

Calls = list["futures.Future[Any]"]


def with_verdict(kind: type[CommunicationError], message: str) -> CommunicationError:
    """Returns an error about a server. Its verdict names no culprit, as a server is no rank."""
    error = kind(message)
    error.verdict = Verdict("unknown", [], message, message)
    return error


class Fleet:
    """The steps of vLLM's protocol. On every trainer rank but the first, it has no servers.

    A method that returns `Calls` has only started them, since the workers then wait for the trainer
    in a collective. Pass them to `wait`.
    """

    def __init__(self, servers: dict[str, Server], timeout_s: float) -> None:
        """`servers` are keyed by the names of their jobs."""
        self._servers, self._timeout_s = servers, timeout_s

    def probe(self, device_type: str) -> dict[str, int]:
        """Waits until the servers are up, and returns the number of workers that each has."""
        deadline = time.monotonic() + self._timeout_s

        def probe_one(job: str) -> int:
            server = self._servers[job]
            while True:
                try:
                    size = int(server.call("get_world_size", {})["world_size"])
                    break
                except UnreachableError as error:
                    if time.monotonic() + 2 * _RETRY_S > deadline:
                        raise builtins.TimeoutError(error) from None
                    time.sleep(_RETRY_S)
                except (RuntimeError, ValueError, LookupError) as error:
                    raise SetupError(f"{server} cannot take weights: {error}") from error
            try:
                server.call(_INIT, {"init_info": {"action": "probe", "device": device_type}})
            except builtins.TimeoutError:
                raise
            except Exception as error:
                raise SetupError(
                    f"{server} cannot take weights from rankmesh. Check that its "
                    f'weight_transfer_config is {{"backend": "rankmesh"}}. It says: {error}'
                ) from error
            return size

        return dict(zip(self._servers, self.wait(self._start("start", probe_one)), strict=True))

    def connect(self, connection: str, settings: dict[str, Any]) -> Calls:
        request = {"action": "connect", "connection": connection, "settings": settings}
        return self._start(
            "connect",
            lambda job: self._servers[job].call(_INIT, {"init_info": request | {"job": job}}),
        )

    def begin_update(self, connection: str, pause_mode: str) -> None:
        """Stops generation and clears the caches, unless a server has lost the connection."""
        verify = {"action": "verify", "connection": connection}
        self.wait(self._call("confirm its connection", _INIT, init_info=verify))
        self.wait(self._call("pause", "pause", mode=pause_mode, clear_cache=True))

        def start_one(job: str) -> None:
            server = self._servers[job]
            try:
                server.call("start_weight_update", {})
            except builtins.TimeoutError:
                raise
            except Exception:
                # A trainer that was lost has left its update open. Finishing that one closes it,
                # even if that fails for lack of weights.
                with contextlib.suppress(Exception):
                    server.call("finish_weight_update", {})
                server.call("start_weight_update", {})

        self.wait(self._start("start the update", start_one))

    def receive(self, connection: str) -> Calls:
        info = {"connection": connection}
        return self._call("receive the weights", "update_weights", update_info=info)

    def end_update(self, version: str | None, resume: bool) -> None:
        self.wait(self._call("finish the update", "finish_weight_update", weight_version=version))
        if resume:
            self.wait(self._call("resume", "resume"))

    def disconnect(self, connection: str) -> Calls:
        request = {"action": "disconnect", "connection": connection}
        return self._call("disconnect", _INIT, init_info=request)

    def wait(self, calls: Calls) -> list[Any]:
        """Returns the calls' results, or raises the first error."""
        futures.wait(calls, self._timeout_s, futures.FIRST_EXCEPTION)
        for call in calls:
            if call.done():
                call.result()
        if failures := self._failures(calls):
            raise failures[0]
        return [call.result() for call in calls]

    def blame(self, calls: Calls, since: float) -> BaseException | None:
        """Returns the error of the server that has made a collective fail, if one has.

        It waits for all the calls, since the other servers may report the failure sooner. They were
        started at the time `since`.
        """
        futures.wait(calls, max(0, since + self._timeout_s - time.monotonic()))
        return min(self._failures(calls), key=lambda each: LOST_CONTACT in str(each), default=None)

    def _failures(self, calls: Calls) -> list[BaseException]:
        outcomes = (
            call.exception() if call.done() else self._timed_out(server, "it is frozen or too slow")
            for server, call in zip(self._servers.values(), calls, strict=True)
        )
        return [each for each in outcomes if each is not None]

    def _call(self, purpose: str, route: str, **arguments: Any) -> Calls:
        return self._start(purpose, lambda job: self._servers[job].call(route, arguments))

    def _start(self, purpose: str, step: Callable[[str], Any]) -> Calls:
        def run(job: str, call: "futures.Future[Any]") -> None:
            server = self._servers[job]
            try:
                call.set_result(step(job))
            except SetupError as error:
                call.set_exception(error)
            except builtins.TimeoutError as error:
                call.set_exception(self._timed_out(server, str(error)))
            except Exception as error:
                failure = with_verdict(PeerError, f"{server} failed to {purpose}: {error}")
                failure.__cause__ = error
                call.set_exception(failure)

        calls: Calls = [futures.Future() for _ in self._servers]
        for job, call in zip(self._servers, calls, strict=True):
            # A call to a frozen LLM never returns, and must not keep the process from ending.
            threading.Thread(target=run, args=(job, call), daemon=True).start()
        return calls

    def _timed_out(self, server: Server, why: str) -> CommunicationError:
        message = f"{server} did not answer within {self._timeout_s:g} s: {why}"
        return with_verdict(TimeoutError, message)
