"""Why a file could not be read, and from when that is worth saying."""

from __future__ import annotations

from typing import NamedTuple

from tsmon.formats.json_text import Unfinished
from tsmon.formats.rows import BadFile
from tsmon.sources.base import FileStat

WRITE_SECONDS = 2.0  # the Trainer writes these files in one go; one torn for longer is damaged


class FileProblem(NamedTuple):
    cause: str
    due: float = 0.0  # Unix time until which it may be a write under way
    may_pass: bool = False  # worth trying again although the file has not changed


def problem_from(
    error: BadFile | OSError, entry: FileStat, skew: float, now: float, in_place: bool = False
) -> FileProblem:
    """`in_place`: the format gives no sign of whether it is torn or damaged."""
    if isinstance(error, OSError):
        return FileProblem(error.strerror or str(error), may_pass=not isinstance(error, PermissionError))
    if in_place or isinstance(error, Unfinished):
        return FileProblem(str(error), min(entry.mtime - skew, now) + WRITE_SECONDS)
    return FileProblem(str(error))
