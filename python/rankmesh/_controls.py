"""What a group and a whole collection both offer."""

import json
from datetime import timedelta
from typing import Any, TypeAlias

from . import _native

Timeout: TypeAlias = float | timedelta


class Controls:
    """On a collection, these reach every group and shadow. Any thread may call them."""

    def _native_controls(self) -> "_native.Controls":
        raise NotImplementedError

    def set_timeout(self, timeout: Timeout) -> None:
        """For all later operations, in seconds or as a timedelta."""
        self._native_controls().set_timeout(timeout)

    def timeout(self) -> timedelta:
        """On a collection, the longest that any group has."""
        return timedelta(milliseconds=self._native_controls().timeout_ms())

    def abort(self) -> None:
        """Releases every blocked call with an AbortedError."""
        self._native_controls().abort()

    def set_checks(self, *, mismatch: bool = False, nan: bool = False) -> None:
        """Sets both checks. Every member must switch `mismatch` between the same two calls."""
        self._native_controls().set_checks(mismatch, nan)

    def checks(self) -> dict[str, bool]:
        """The arguments of `set_checks` that are in force."""
        mismatch, nan = self._native_controls().checks()
        return {"mismatch": mismatch, "nan": nan}

    def trace(self) -> list[dict[str, Any]]:
        """The flight recorder's entries, oldest first."""
        entries: list[dict[str, Any]] = json.loads(self.dump_trace())["entries"]
        return entries

    def dump_trace(self) -> str:
        """The flight recorder as JSON."""
        return self._native_controls().dump_trace()

    def reset_trace(self) -> None:
        """Empties the flight recorder."""
        self._native_controls().reset_trace()

    def set_timing(self, on: bool) -> None:
        """Whether later entries get a duration."""
        self._native_controls().set_timing(on)
