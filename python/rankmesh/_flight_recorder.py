"""Makes the dumps of torch's flight recorder show our calls on NCCL.

They are not entered in that recorder as they are made, which would double the cost of a call. So
torch's functions that dump it are wrapped, and add them from our own records.
"""

import functools
import inspect
import json
import pickle
import time
from collections.abc import Callable, Iterable
from typing import Any

import torch

from . import _native

_c10d: Any = torch._C._distributed_c10d
_EMPTY = pickle.dumps({}, protocol=2)
_reset_at_ns = 0


def _parameters(*names: str) -> inspect.Signature:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature([inspect.Parameter(name, kind, default=None) for name in names])


_PICKLED = _parameters("includeCollectives", "includeStackTraces", "onlyActive", "backend")
_JSON = _parameters("includeCollectives", "onlyActive", "backend")


def _add_ours(
    dump: dict[str, Any], jobs: Iterable[_native.Collection], given: dict[str, Any]
) -> None:
    for job in jobs:
        ours = pickle.loads(_native.add_to_flight_record(_EMPTY, job))
        dump["pg_config"] = (dump.get("pg_config") or {}) | ours["pg_config"]
        dump["pg_status"] = (dump.get("pg_status") or {}) | ours["pg_status"]
        if given.get("includeCollectives") is False:
            continue
        entries = dump.setdefault("entries", [])
        for entry in ours["entries"]:
            is_hidden = given.get("onlyActive") and entry["state"] == "completed"
            if entry["time_created_ns"] >= _reset_at_ns and not is_hidden:
                entries.append(entry | {"record_id": len(entries)})


def _is_of_nccl(name: str, backend: str | None) -> bool:
    return "nccl" in name or "nccl" in (backend or "")


def _wrap_dump(name: str, jobs: Callable[[], Iterable[_native.Collection]]) -> None:
    original, is_json = getattr(_c10d, name), name.endswith("_json")

    @functools.wraps(original)
    def dump(*arguments: Any, **options: Any) -> Any:
        result = original(*arguments, **options)
        given = (_JSON if is_json else _PICKLED).bind(*arguments, **options).arguments
        if not _is_of_nccl(name, given.get("backend")):
            return result
        whole = json.loads(result) if is_json else pickle.loads(result)
        _add_ours(whole, jobs(), given)
        return json.dumps(whole).encode() if is_json else pickle.dumps(whole)

    setattr(_c10d, name, dump)


def _wrap_reset(name: str) -> None:
    original = getattr(_c10d, name)

    @functools.wraps(original)
    def reset(*arguments: Any, **options: Any) -> None:
        global _reset_at_ns
        original(*arguments, **options)
        if _is_of_nccl(name, next(iter([*arguments, *options.values()]), None)):
            _reset_at_ns = time.time_ns()

    setattr(_c10d, name, reset)


def install(jobs: Callable[[], Iterable[_native.Collection]]) -> None:
    """`jobs` gives the collections that are open. Each torch has only some of these functions."""
    for name in vars(_c10d).keys() & {
        f"_dump_{recorder}_trace{form}" for recorder in ("nccl", "fr") for form in ("", "_json")
    }:
        _wrap_dump(name, jobs)
    for name in vars(_c10d).keys() & {"_reset_fr_recording_nccl", "_reset_fr_trace"}:
        _wrap_reset(name)
