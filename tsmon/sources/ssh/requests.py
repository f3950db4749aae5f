"""Reads, digests and questions that are under way on one link, any number at once."""

from __future__ import annotations

import itertools
import threading
from collections import deque
from collections.abc import Callable, Sequence

from tsmon.sources.base import Span, Unreachable
from tsmon.sources.ssh.wire import MAX_ANSWER, Message, ProtocolError
from tsmon.text import printable

_BLOCK = 256 << 10  # the readers' own slice: a read of this size is part of a sequential read
_BLOCKS_AHEAD = 16  # shared by all files; more than can be parsed during one round trip of 100 ms
_TAIL = 8 << 10  # what follows the rows of a state file, which is not read with them


class Request:
    def __init__(self, kind: str, span: Span, number: int) -> None:
        self.limit = span.size if kind in ("read", "thin") else MAX_ANSWER
        self.span = span
        self.message = Message([kind, number, *span])
        self.data = bytearray()
        self.error: OSError | None = None
        self.failure = ""
        self.done = threading.Event()

    def wait(self) -> None:
        self.done.wait()
        if self.failure:
            raise Unreachable(self.failure)


class Requests:
    """Not thread-safe, except for `Request.wait`."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._open: dict[int, Request] = {}

    def add(self, kind: str, span: Span) -> Request:
        number = next(self._numbers)
        request = self._open[number] = Request(kind, span, number)
        return request

    def answer(self, message: Message) -> None:
        match message.fields:
            case ["data", int(number), bool(more)] if request := self._open.get(number):
                if len(request.data) + len(message.body) > request.limit:
                    raise ProtocolError("more data than was asked for")
                request.data += message.body
                if more:
                    return
            case ["error", int(number), int(code), str(text)] if request := self._open.get(number):
                request.error = OSError(code, printable(text[:200]), request.span.path)
            case _:
                raise ProtocolError("a message that was not expected")
        self._open.pop(number).done.set()

    def fail(self, reason: str) -> None:
        """Fail every open request. Their answers may yet come, and are then dropped."""
        for request in self._open.values():
            if not request.done.is_set():
                request.failure = reason
                request.done.set()


class ReadAhead:
    """Asks for the next slices of a long file early, so that they cost no round trip. Not thread-safe."""

    def __init__(self, ask: Callable[[Span], Request]) -> None:
        self._ask = ask
        self._blocks: dict[str, deque[Request]] = {}  # adjoining, in order
        self._used: set[str] = set()

    def cover(self, span: Span, file_size: int) -> list[Request]:
        """Requests that hold the span, for `cut`."""
        path, start, end = span.path, span.start, span.start + span.size
        blocks = self._blocks.pop(path, deque())
        while blocks and _end(blocks[0]) <= start:
            blocks.popleft()
        if blocks and blocks[0].span.start > start:
            blocks.clear()
        if end > file_size or not (blocks or span.size >= _BLOCK):
            return [self._ask(span)]
        ahead = _BLOCK * max(_BLOCKS_AHEAD // (len(self._blocks) + 1), 1)
        for position in range(_end(blocks[-1]) if blocks else start, min(end + ahead, file_size), _BLOCK):
            blocks.append(self._ask(Span(path, position, min(_BLOCK, file_size - position))))
        if file_size - end > _TAIL:
            self._blocks[path] = blocks
            self._used.add(path)
        return [block for block in blocks if block.span.start < end]

    def forget(self, path: str) -> None:
        self._blocks.pop(path, None)

    def forget_all(self) -> None:
        self._blocks.clear()

    def forget_unused(self) -> None:
        """Drop what has arrived for files that nobody has read since the last call."""
        for path in self._blocks.keys() - self._used:
            if self._blocks[path][-1].done.is_set():
                del self._blocks[path]
        self._used.clear()


def cut(span: Span, blocks: Sequence[Request]) -> bytes | OSError:
    """Wait for the blocks, and take the span out of them. Raises Unreachable."""
    parts = []
    for block in blocks:
        block.wait()
        if block.error:
            return block.error
        offset = span.start - block.span.start
        parts.append(block.data[max(offset, 0) : offset + span.size])
        if len(block.data) < block.span.size:  # the file ends here, whatever was read later
            break
    return b"".join(parts)


def _end(block: Request) -> int:
    return block.span.start + block.span.size
