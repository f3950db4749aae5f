"""Files that a front end reads on demand, on this machine or on a host that the monitor is connected to."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from tsmon.formats.rows import BadFile
from tsmon.sources.base import Unreachable, read_one
from tsmon.sources.disk.store import DiskEntry
from tsmon.sources.local import LocalSource

if TYPE_CHECKING:
    from tsmon.sources.disk.references import Reference
    from tsmon.sources.ssh.source import SshSource

READ_FAILURES = (OSError, Unreachable, BadFile)


class Files:
    """Takes paths as a Run has them: absolute, with `host:` in front when remote.

    Any thread may call it. Each call blocks until it has its answer, and raises OSError or Unreachable.
    """

    def __init__(self, sources: Iterable[LocalSource | SshSource] = ()) -> None:
        self._local = LocalSource()
        self._hosts = [source for source in sources if source.prefix]

    def list(self, path: str) -> list[DiskEntry]:
        source, own = self._locate(path)
        return source.list_directory(own)

    def references(self, paths: Iterable[str]) -> Iterator[Reference]:
        """What leads to checkpoints from in and around these directories."""
        places = [self._locate(path) for path in paths]
        for source in dict.fromkeys(source for source, _ in places):
            yield from source.references([own for its, own in places if its is source])

    def size(self, path: str) -> int:
        source, own = self._locate(path)
        return source.size(own)

    def read(self, path: str, start: int, size: int) -> bytes:
        """Fewer bytes at the end of the file."""
        return read_one(*self._locate(path), start, size)

    def _locate(self, path: str) -> tuple[LocalSource | SshSource, str]:
        for source in self._hosts:
            if path.startswith(source.prefix + "/"):
                return source, path.removeprefix(source.prefix)
        return self._local, path


def describe_failure(path: str, error: Exception) -> str:
    """One of `READ_FAILURES` in words. It has only the file's name, as the screen shows where that is."""
    if isinstance(error, Unreachable):
        return str(error)
    cause = error.strerror if isinstance(error, OSError) and error.strerror else error
    return f"{path.rpartition('/')[2]}: {cause}"
