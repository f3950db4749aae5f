"""Messages between tsmon and its probe, as bytes. Both ends use this.

A message is a JSON list and a body of bytes. All messages in one direction form one zlib stream, so a
path or a key that has been sent once costs little afterwards. The stream is cut into marked packets
that a pipe writes whole: whatever else prints to the same pipe lands between them and is skipped.
"""

from __future__ import annotations

import json
import select
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

# With TCP's headers and acknowledgement a beat is about 160 bytes, so these two cost 70 bytes a second.
PROBE_BEAT_SECONDS = 3
CLIENT_BEAT_SECONDS = 9

MAX_MESSAGE = 1 << 20  # four pieces of a file; no valid message comes near
MAX_ANSWER = 200 << 20  # to a question, in all its messages
MAX_NOISE = 1 << 20  # no banner is this long

_MARK = b"\xf5ts\xfe"  # occurs in no UTF-8 text
_PACKET = struct.Struct(">4sH")
_MAX_PAYLOAD = 4096 - _PACKET.size  # zlib expands at most 1032-fold, so this also bounds what one becomes
_PAYLOAD = min(select.PIPE_BUF - _PACKET.size, _MAX_PAYLOAD)
_SIZES = struct.Struct(">II")
_LEVEL = 4  # on state files, twice as fast as the default and a few percent larger


class Message(NamedTuple):
    fields: list[Any]  # the first says what kind it is
    body: bytes = b""


class ProtocolError(Exception):
    """The other end sent what the protocol does not allow."""


class WireEncoder:
    def __init__(self) -> None:
        self._zlib = zlib.compressobj(_LEVEL)

    def packets(self, messages: Iterable[Message]) -> list[bytes]:
        parts = []
        for fields, body in messages:
            text = json.dumps(fields, separators=(",", ":")).encode()
            parts.append(self._zlib.compress(_SIZES.pack(len(text), len(body)) + text + body))
        stream = b"".join(parts) + self._zlib.flush(zlib.Z_SYNC_FLUSH)
        payloads = (stream[start : start + _PAYLOAD] for start in range(0, len(stream), _PAYLOAD))
        return [_PACKET.pack(_MARK, len(payload)) + payload for payload in payloads]


class WireDecoder:
    def __init__(self) -> None:
        self.packets = 0  # how many have arrived: a sign of life in the middle of a long message
        self._zlib = zlib.decompressobj()
        self._raw = bytearray()
        self._plain = bytearray()
        self._noise = 0

    def feed(self, data: bytes) -> Iterator[Message]:
        """The messages that `data` completes. Raises ProtocolError."""
        self._raw += data
        while (payload := self._next_payload()) is not None:
            self.packets += 1
            try:
                self._plain += self._zlib.decompress(payload)
            except zlib.error as error:
                raise ProtocolError("damaged data") from error
            if self._zlib.eof:
                raise ProtocolError("a stream that ends")
            while (message := self._next_message()) is not None:
                yield message

    def _next_payload(self) -> bytes | None:
        start = self._raw.find(_MARK)
        noise = start if start >= 0 else max(len(self._raw) - len(_MARK), 0)
        del self._raw[:noise]
        self._noise += noise
        if self._noise > MAX_NOISE:
            raise ProtocolError("endless other output")
        if len(self._raw) < _PACKET.size:
            return None
        size = _PACKET.unpack_from(self._raw)[1]
        if size > _MAX_PAYLOAD:
            raise ProtocolError("an oversized packet")
        end = _PACKET.size + size
        if len(self._raw) < end:
            return None
        payload = bytes(self._raw[_PACKET.size : end])
        del self._raw[:end]
        self._noise = 0
        return payload

    def _next_message(self) -> Message | None:
        if len(self._plain) < _SIZES.size:
            return None
        text_size, body_size = _SIZES.unpack_from(self._plain)
        if text_size + body_size > MAX_MESSAGE:
            raise ProtocolError("an oversized message")
        middle = _SIZES.size + text_size
        end = middle + body_size
        if len(self._plain) < end:
            return None
        try:
            fields = json.loads(self._plain[_SIZES.size : middle])
        except (ValueError, RecursionError) as error:
            raise ProtocolError("a message that is not JSON") from error
        if not isinstance(fields, list):
            raise ProtocolError("a message that is not a list")
        body = bytes(self._plain[middle:end])
        del self._plain[:end]
        return Message(fields, body)
