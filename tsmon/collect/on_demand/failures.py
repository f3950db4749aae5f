"""What can go wrong in reading a file on demand, and how that is told."""

from __future__ import annotations

from tsmon.formats.rows import BadFile
from tsmon.sources.base import Unreachable

READ_FAILURES = (OSError, Unreachable, BadFile)


def describe(path: str, error: Exception) -> str:
    """It has only the file's own name, as the screen that shows it says where that is."""
    if isinstance(error, Unreachable):
        return str(error)
    cause = error.strerror if isinstance(error, OSError) and error.strerror else error
    return f"{path.rpartition('/')[2]}: {cause}"
