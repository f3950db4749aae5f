"""The one interface through which all file access goes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from tsmon.sources.calls import Calls
from tsmon.sources.directories import Entry
from tsmon.sources.references import Reference
from tsmon.sources.scanner import Changes


class Span(NamedTuple):
    path: str
    start: int
    size: int


class Unreachable(Exception):
    """The source as a whole does not answer. The text is one clear line for the user."""


class Source(Protocol):
    """Files on one file system or host. Paths are the source's own, with no `host:` in front.

    One thread calls `changes`; the other methods may be called from any. All that touch files may
    raise `Unreachable`, after which the reader goes on calling `changes` until it succeeds. The
    reports are then again right relative to everything reported before.
    """

    prefix: str  # put before paths that the user sees: "" or "host:"
    calls: Calls  # overlaps work on this source's files, as far as that is worth it

    @property
    def skew(self) -> float:
        """Seconds by which the source's clock is ahead of ours."""

    def follow(self, roots: Sequence[str]) -> None:
        """Add files or trees to those that `changes` reports on."""

    def changes(self, timeout: float) -> Changes:
        """What is new since the last call, waiting up to `timeout` seconds for something to be."""

    def pace(self, paces: Mapping[str, int]) -> None:
        """Say how closely these run directories need polling, as in `Tree.pace`."""

    def rescan(self) -> None:
        """Look at everything again, now."""

    def check(self, paths: Sequence[str]) -> None:
        """Look at these files and directories now. `changes` says that it is scanning until that is done."""

    def wake(self) -> None:
        """Make the present or the next call of `changes` return at once."""

    def job_channel(self, receive: Callable[[object], None]) -> Callable[[object], None] | None:
        """For another host, the function that tells its sampler what is wanted. None for this machine.

        `receive` gets the sampler's reports as JSON values, and raises ValueError for a malformed one.
        """

    def start_events(self) -> None:
        """Begin to listen for file events, if the source has them. This may cost an import."""

    def read(self, spans: Sequence[Span]) -> list[bytes | OSError]:
        """The bytes of each span, fewer at the end of a file, or why it could not be read."""

    def read_thinned(self, span: Span) -> tuple[bytes, int]:
        """Up to `span.size` bytes of a console log, and how many of the file's they stand for.

        Most drawings of progress bars may be left out. Raises OSError.
        """

    def digest(self, span: Span) -> int:
        """The CRC-32 of a span. Raises OSError."""

    def list_directory(self, path: str) -> list[Entry]:
        """Any directory, followed or not. Raises OSError."""

    def references(self, paths: Sequence[str]) -> list[Reference]:
        """What leads to checkpoints from in and around these directories. Raises OSError."""

    def size(self, path: str) -> int:
        """Of any file, as it is now. Raises OSError."""

    def close(self) -> None:
        """Stop, without waiting for anything that may hang."""


def read_one(source: Source, path: str, start: int, size: int) -> bytes:
    """Raises OSError."""
    (result,) = source.read([Span(path, start, size)])
    if isinstance(result, OSError):
        raise result
    return result
