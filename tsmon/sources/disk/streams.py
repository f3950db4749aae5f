"""Logs that are kept in memory, such as what a job prints to a terminal. The disk's store reads them too."""

from __future__ import annotations

import re
from typing import Protocol

from tsmon.sources.store import Metadata

_NAME = re.compile(r"(?:[^/]*:)?/\[(\w+)\]/([0-9]+)\.stdout")


class Stream(Protocol):
    """It only grows. Any thread may call it."""

    def stat(self) -> Metadata: ...

    def read(self, start: int, size: int) -> bytes: ...


STREAMS: dict[str, Stream] = {}  # by path. One table for all sources, so that a terminal is read only once


def stream_path(program: str, pid: int) -> str:
    """It has the name of a console log, in a folder that is plainly on no disk."""
    return f"/[{program}]/{pid}.stdout"


def is_stream(path: str) -> bool:
    """The path may have `host:` in front."""
    return _NAME.fullmatch(path) is not None
