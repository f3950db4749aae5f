"""Logs that are being copied in. `cp -a` sets a file's time last, so until then an old log looks live."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from tsmon.formats.log_formats import LogFormat
from tsmon.sources.base import FileStat

_BURST_BYTES = 2 << 20  # no training prints so much between two looks
_CALM_SECONDS = 3.0  # a few polls, one of which sees the time that the copy ends with


class LogCopies:
    def __init__(self) -> None:
        self._until: dict[str, float] = {}

    def note(
        self,
        files: Mapping[str, FileStat | None],
        known: Mapping[str, tuple[LogFormat, FileStat]],
        now: float,
    ) -> None:
        """`files` have changed, and `known` are the logs as they were before."""
        for path, entry in files.items():
            if entry and (path in self._until or path not in known):
                grown = entry.size - (known[path][1].size if path in known else 0)
                if grown >= _BURST_BYTES:
                    self._until[path] = now + _CALM_SECONDS

    def under_way(self, now: float) -> Collection[str]:
        """Those that came in a burst, and have not been calm since."""
        self._until = {path: until for path, until in self._until.items() if now < until}
        return self._until.keys()
