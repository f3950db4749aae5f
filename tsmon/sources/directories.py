"""Lists one directory on demand. This also runs on ssh servers: standard library of Python 3.8 only."""

from __future__ import annotations

import contextlib
import os
import stat
from typing import NamedTuple

_BLOCK = 512  # the unit of `st_blocks` on every system


class Entry(NamedTuple):
    """A name in a directory. For a symbolic link, the figures are those of the link itself."""

    name: str
    is_directory: bool
    is_link: bool
    size: int
    disk_bytes: int  # what it occupies; less than `size` for a sparse or compressed file
    mtime: float
    device: int
    inode: int
    links: int  # hard links


def list_directory(path: str) -> list[Entry]:
    """By name. Raises OSError."""
    entries = []
    with os.scandir(path) as listing:
        for item in listing:
            with contextlib.suppress(FileNotFoundError):  # deleted since it was listed
                info = item.stat(follow_symlinks=False)
                kind = stat.S_ISDIR(info.st_mode), stat.S_ISLNK(info.st_mode)
                sizes = info.st_size, info.st_blocks * _BLOCK
                identity = info.st_dev, info.st_ino, info.st_nlink
                entries.append(Entry(item.name, *kind, *sizes, info.st_mtime, *identity))
    return sorted(entries)
