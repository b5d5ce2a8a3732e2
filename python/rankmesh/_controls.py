"""The methods that a group and a whole collection have in common."""

import json
from datetime import timedelta
from typing import Any, TypeAlias

from . import _native

Timeout: TypeAlias = float | timedelta


class Controls:
    """On a collection, these methods apply to every group and shadow. Any thread may call them."""

    def _native_controls(self) -> "_native.Controls":
        raise NotImplementedError

    def set_timeout(self, timeout: Timeout) -> None:
        """Sets the timeout of all later operations, in seconds or as a timedelta."""
        self._native_controls().set_timeout(timeout)

    def timeout(self) -> timedelta:
        """Returns the timeout. For a collection, it is the longest that any group has."""
        return timedelta(milliseconds=self._native_controls().timeout_ms())

    def abort(self) -> None:
        """Makes every blocked call raise an AbortedError."""
        self._native_controls().abort()

    def set_checks(self, *, mismatch: bool = False, nan: bool = False) -> None:
        """Switches the mismatch check and the NaN check on or off. One that you omit goes off.

        All members must change `mismatch` at the same point in their sequence of calls.
        """
        self._native_controls().set_checks(mismatch, nan)

    def checks(self) -> dict[str, bool]:
        """Returns the current settings, as keywords for `set_checks`."""
        mismatch, nan = self._native_controls().checks()
        return {"mismatch": mismatch, "nan": nan}

    def trace(self) -> list[dict[str, Any]]:
        """Returns the flight recorder's entries, oldest first."""
        entries: list[dict[str, Any]] = json.loads(self.dump_trace())["entries"]
        return entries

    def dump_trace(self) -> str:
        """Returns the flight recorder's contents as JSON."""
        return self._native_controls().dump_trace()

    def reset_trace(self) -> None:
        """Empties the flight recorder."""
        self._native_controls().reset_trace()

    def set_timing(self, on: bool) -> None:
        """Sets whether the flight recorder measures the duration of later calls."""
        self._native_controls().set_timing(on)
