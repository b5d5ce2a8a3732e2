"""Reads a spec from a path, a mapping or keywords."""

import json
import operator
import os
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, TypeAlias

from . import _native

SpecSource: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | None


def read_spec(source: SpecSource, mesh: Mapping[str, Any]) -> _native.Spec:
    """Reads a file or a mapping. The entries of `mesh` replace keys of its mesh section."""
    overrides = [f"mesh.{key}={to_json(value)}" for key, value in mesh.items()]
    if source is None or isinstance(source, Mapping):
        return _native.parse_spec(to_json(source or {}), "<dict>", overrides)
    return _native.load_spec(os.fsencode(source), overrides)


def to_json(value: object) -> str:
    """Writes a spec's mapping, or one of its values, as the JSON that the reader accepts."""
    return json.dumps(value, default=_plain, ensure_ascii=False)


def _plain(value: Any) -> object:
    if isinstance(value, timedelta):
        return f"{value // timedelta(milliseconds=1)}ms"
    if isinstance(value, Mapping):
        return dict(value)
    return operator.index(value) if hasattr(value, "__index__") else list(value)
