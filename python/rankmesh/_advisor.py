"""Ranks the layouts of a model, and predicts given runs. Nothing here needs a GPU."""

import json
import os
from collections.abc import Mapping
from typing import Any, Literal

from . import _native

Path = str | os.PathLike[str]


def _plain(value: object) -> object:
    """Converts what JSON lacks: a path, a NumPy number, or a setting such as a dtype."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    return value.item() if getattr(value, "shape", None) == () else str(value)  # type: ignore[attr-defined]


def _to_json(settings: Mapping[str, Any]) -> str:
    # JSON has no NaN, which is how pandas marks a missing value.
    lenient = json.dumps(settings, default=_plain)
    return json.dumps(
        json.loads(lenient, parse_constant=lambda word: None if word == "NaN" else word)
    )


def advise(
    model: Path | Mapping[str, Any],
    *,
    gpu: Path,
    gpus: int,
    seq_length: int,
    global_batch: int,
    framework: Literal["megatron", "torchtitan", "nanotron"] = "megatron",
    cluster: Path | None = None,
    tp: int | None = None,
    pp: int | None = None,
    vpp: int | None = None,
    cp: int | None = None,
    ep: int | None = None,
    etp: int | None = None,
    dp: int | None = None,
    micro_batch: int | None = None,
    recompute: Literal["none", "selective", "full"] | None = None,
    sharding: Literal["none", "optimizer", "fsdp"] | None = None,
    uneven_stages: bool | None = None,
    top: int | None = None,
) -> dict[str, Any]:
    """Ranks the layouts of a model, and returns what `rankmesh advise --json` prints.

    `model` is a Hugging Face config or Megatron's arguments, as a dictionary or as the path of a
    JSON or YAML file with those keys at its top level. The other arguments are the command's
    options. If nothing fits, `layouts` is empty and `would_fit` says what would. Raises SpecError
    or ArgumentError for bad input.
    """
    advice: dict[str, Any] = json.loads(_native.advise(_to_json(locals())))
    return advice


def estimate(run: Mapping[str, Any]) -> dict[str, Any]:
    """Predicts one run, and returns the line that `rankmesh estimate` prints for it.

    Raises SpecError if a field of the run is invalid.
    """
    prediction: dict[str, Any] = json.loads(_native.estimate(_to_json(run)))
    return prediction
