"""Adds our NCCL calls to the dumps of torch's flight recorder.

Entering each call in that recorder as it is made would double the cost of a call. Instead we wrap
torch's functions that dump the recorder, and add the calls from our own records at that moment.
"""

import json
import pickle
import time
from collections.abc import Callable
from typing import Any

from . import _native, _private
from ._torch_tables import TorchTables

_EMPTY = pickle.dumps({}, protocol=2)
_PICKLE_PARAMETERS = ("includeCollectives", "includeStackTraces", "onlyActive", "backend")
_JSON_PARAMETERS = ("includeCollectives", "onlyActive", "backend")
_reset_at_ns = 0


def patch_flight_recorder() -> None:
    """Wraps the functions that dump and reset the recorder. Each torch has only some of them."""
    for function in [*_private.DUMP_TRACE, _private.RESET_TRACE, _private.RESET_NCCL_TRACE]:
        if function.exists():
            function.wrap(_dump if function in _private.DUMP_TRACE else _reset)


def _dump(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    result, is_json = original(*arguments, **options), original.__name__.endswith("_json")
    parameters = _JSON_PARAMETERS if is_json else _PICKLE_PARAMETERS
    given = dict(zip(parameters, arguments, strict=False)) | options
    if not _is_for_nccl(original, given.get("backend")):
        return result
    dump = json.loads(result) if is_json else pickle.loads(result)
    _add_our_calls(dump, given)
    return json.dumps(dump).encode() if is_json else pickle.dumps(dump)


def _reset(original: Callable[..., Any], *arguments: Any, **options: Any) -> None:
    global _reset_at_ns
    original(*arguments, **options)
    if _is_for_nccl(original, next(iter([*arguments, *options.values()]), None)):
        _reset_at_ns = time.time_ns()


def _is_for_nccl(function: Callable[..., Any], backend: str | None) -> bool:
    return "nccl" in function.__name__ or "nccl" in (backend or "")


def _add_our_calls(dump: dict[str, Any], given: dict[str, Any]) -> None:
    for tables in list(TorchTables.on_gpus):
        ours = pickle.loads(_native.add_to_flight_record(_EMPTY, tables.collection))
        dump["pg_config"] = (dump.get("pg_config") or {}) | ours["pg_config"]
        dump["pg_status"] = (dump.get("pg_status") or {}) | ours["pg_status"]
        if given.get("includeCollectives") is False:
            continue
        entries = dump.setdefault("entries", [])
        for entry in ours["entries"]:
            is_hidden = given.get("onlyActive") and entry["state"] == "completed"
            if entry["time_created_ns"] >= _reset_at_ns and not is_hidden:
                entries.append(entry | {"record_id": len(entries)})
