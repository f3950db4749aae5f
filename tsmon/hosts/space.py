"""The room that the next checkpoint has. This also runs on ssh servers, with Python 3.8."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterable

from tsmon.hosts.report import Space
from tsmon.sources.directories import list_directory

_SETTLE_SECONDS = 60  # after a save, other ranks may still write to it, and an old one is being deleted


class SpaceMeter:
    def __init__(self) -> None:
        self._sizes: dict[str, int] = {}  # of the checkpoints that have settled
        self._last: dict[str, Space] = {}  # by run

    def measure(self, checkpoints: Iterable[str]) -> tuple[Space, ...]:
        sizes, last, self._sizes, self._last = self._sizes, self._last, {}, {}
        for checkpoint in checkpoints:
            run = os.path.dirname(checkpoint)
            with contextlib.suppress(OSError):
                saved = os.path.getmtime(checkpoint)
                size = sizes.get(checkpoint) or _size(checkpoint)
                free = _free(run, saved)
                if time.time() - saved > _SETTLE_SECONDS:
                    self._sizes[checkpoint] = size
                if free is None:
                    continue
                earlier = last.get(run)
                if earlier and earlier.checkpoint != checkpoint:  # the old one may not be deleted yet
                    free = max(free, earlier.free)
                self._last[run] = Space(checkpoint, size, free)
        return tuple(self._last.values())


def _free(run: str, saved: float) -> int | None:
    """Free bytes, counting as free what a save under way has taken. None if the file system does not tell."""
    disk = os.statvfs(run)
    if not disk.f_blocks:
        return None
    newer = [one for one in list_directory(run) if one.is_directory and one.mtime > saved]
    under_way = sum(_size(os.path.join(run, one.name)) for one in newer if "checkpoint-" in one.name)
    return disk.f_bavail * disk.f_frsize + under_way


def _size(directory: str) -> int:
    entries = list_directory(directory)
    return sum(_size(os.path.join(directory, one.name)) if one.is_directory else one.size for one in entries)
