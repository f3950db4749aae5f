"""The store of this machine's files, and the figures of a directory that `du` needs."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from tsmon.sources.disk.streams import STREAMS
from tsmon.sources.store import ListedName, Metadata

_BLOCK = 512  # the unit of `st_blocks` on every system
_INLINE_BYTES = 4096  # a file this small may be kept in its inode, and so have no blocks
_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "directory"}


class DiskStore:
    def list(self, path: str, names_only: bool) -> Iterator[ListedName]:
        with os.scandir(path) as listing:
            for item in listing:
                yield ListedName(item.name, "other" if names_only else _kind(item))

    def stat(self, path: str) -> Metadata:
        if stream := STREAMS.get(path):
            return stream.stat()
        info = os.stat(path)
        kind = _KINDS.get(stat.S_IFMT(info.st_mode), "other")
        offline = info.st_size > _INLINE_BYTES and info.st_blocks <= 1
        return Metadata(kind, info.st_size, info.st_mtime, info.st_ctime, info.st_ino, info.st_dev, offline)

    @contextmanager
    def open(self, path: str) -> Iterator[Callable[[int, int], bytes]]:
        if stream := STREAMS.get(path):
            yield stream.read
            return
        # Without O_NONBLOCK, a FIFO put in the file's place would block for ever.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            yield lambda start, size: os.pread(descriptor, size, start)
        finally:
            os.close(descriptor)


def file_size(path: str) -> int:
    return DiskStore().stat(path).size


def _kind(item: os.DirEntry[str]) -> str:
    try:
        if item.is_dir():
            return "link" if item.is_symlink() else "directory"
        return "file" if item.is_file(follow_symlinks=False) else "other"
    except OSError:  # a link that loops, or leads where we may not look
        return "other"


class DiskEntry(NamedTuple):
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


def list_directory(path: str) -> list[DiskEntry]:
    """By name. Raises OSError."""
    entries = []
    with os.scandir(path) as listing:
        for item in listing:
            with suppress(FileNotFoundError):  # deleted since it was listed
                info = item.stat(follow_symlinks=False)
                kind = stat.S_ISDIR(info.st_mode), stat.S_ISLNK(info.st_mode)
                sizes = info.st_size, info.st_blocks * _BLOCK
                identity = info.st_dev % 2**64, info.st_ino, info.st_nlink  # macOS has negative devices
                entries.append(DiskEntry(item.name, *kind, *sizes, info.st_mtime, *identity))
    return sorted(entries)
