"""Reads, digests and questions that are under way on one link, any number at once."""

from __future__ import annotations

import itertools
import threading

from tsmon.sources.base import Span, Unreachable
from tsmon.sources.ssh.wire import Message, ProtocolError
from tsmon.text import printable


class Request:
    def __init__(self, kind: str, span: Span, number: int) -> None:
        self.kind = kind
        self.span = span
        self.message = Message([kind, number, *span])
        self.data = bytearray()
        self.digest = 0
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
            case ["data", int(number), bool(more)] if request := self._asked(
                number, "read", "thin", "list", "size", "references"
            ):
                if len(request.data) + len(message.body) > request.span.size:
                    raise ProtocolError("more data than was asked for")
                request.data += message.body
                if more:
                    return
            case ["digest", int(number), int(digest)] if request := self._asked(number, "digest"):
                request.digest = digest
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

    def _asked(self, number: int, *kinds: str) -> Request | None:
        request = self._open.get(number)
        return request if request and request.kind in kinds else None
