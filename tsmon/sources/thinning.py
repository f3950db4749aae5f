"""Reads a console log without most drawings of its progress bars, so that they need not cross a link."""

from __future__ import annotations

import re

from tsmon.sources.store import TimedStore

COUNT_BYTES = 8

_PIECE = 1 << 18
_MOST_READ = 16 << 20  # for one answer, so that the other logs get their turn
_KEPT_FIRST, _KEPT_LAST = 2, 6  # as many as the parser looks at
# A drawing that has a rate, so that it is not its bar's first, and no row, postfix, wipe or message in it.
_DRAWING = rb"\d+%%\|[^|\r\n'T]*\| ?\d+/%s \[[^]\r\n'T?=]*\] {0,29}(?=\r)"
# Drawings with one label and one total. The bound limits the memory that matching takes.
_ONE_BAR = re.compile(
    rb"\r((?:[A-Za-z ]{1,40}:)?) {0,3}%s(?:\r\1 {0,3}%s){%d,2000}"
    % (_DRAWING % rb"(\d+)", _DRAWING % rb"\2", _KEPT_FIRST + _KEPT_LAST)
)


def thinned(text: bytes) -> bytes:
    """It starts and ends with the same bytes as `text`, and gives the same rows, steps and ending."""
    return _ONE_BAR.sub(_ends, text)


def read_thinned(store: TimedStore, path: str, start: int, size: int) -> bytes:
    """How many bytes were read, in `COUNT_BYTES`, then what is left of them: `size` at most in all."""
    parts, read, room = [], 0, size - COUNT_BYTES
    while read < _MOST_READ and room > size // 8:
        wanted = min(_PIECE, room)
        piece = store.read(path, start + read, wanted)
        parts.append(thinned(piece))
        read, room = read + len(piece), room - len(parts[-1])
        if len(piece) < wanted:
            break
    return read.to_bytes(COUNT_BYTES, "big") + b"".join(parts)


def _ends(match: re.Match[bytes]) -> bytes:
    first = match[0].split(b"\r", _KEPT_FIRST + 1)[:-1]
    return b"\r".join(first + match[0].rsplit(b"\r", _KEPT_LAST)[1:])
