"""Drawings of tqdm's progress bars. A log may hold millions, so most are skipped unread."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

from tsmon.formats.printed import Frame

LONGEST = 2 << 10  # more than a bar on the widest terminal

# Only bars that count iterations.
_FRAME = re.compile(
    rb"%\|[^|\r\n'T]{0,1500}\| ?([0-9]{1,15})/([0-9]{1,15})"
    rb"(?: \[([0-9]{1,6}(?::[0-9]{2}){1,2})(?:<[0-9:?]{1,20})?"
    rb"(?:, {1,5}[0-9.?]{1,12} ?(?:it/s|s/it)[^]\r\n'T]{0,200})?\]|(?= ?[\r\n{]))"
)
_STEP = re.compile(rb"%\|[^|]{0,1500}\| ?([0-9]{1,15})/")
_LABEL = re.compile(rb"[^]}\r\n]*$")
# What launchers and loggers put before a line: colours, (Worker pid=1), <stderr>, ISO times, host names.
_DECORATION = re.compile(
    rb"(?:\x1b|#033)?\[[0-9;?]{0,20}[A-Za-z]|\([^()]{0,80}\)|<std\w+>|[0-9][TZ]|^[\w.-]*[0-9][\w.-]*:"
)
_NOT_LETTERS = bytes(code for code in range(0x80) if not chr(code).isalpha())
_TRAINING_LABELS = (b"", b"train", b"training")
_CURSOR_UP = re.compile(rb" *(?:\x1b|#033)?\[A")
# A line end closes a bar, unless it only makes room for another bar below.
_CLOSING = re.compile(rb"[^]\r\n]{0,300}\] *\r?\n(?!\n*\r[^\r\n]{0,200}%\|[^\r\n]{0,2000}\[A)")
_KEPT = 6  # drawings read at the end of a stretch, as the last few may all show one step
_KEPT_IF_RISING = 3


def frames_in(text: bytes, start: int, end: int) -> Iterator[tuple[Frame | None, int]]:
    """The drawings, each with its end; None for those of another kind of bar.

    Of a long stretch that shows one bar alone, only the first and the last few are given.
    """
    first = _FRAME.search(text, start, end + 2) if text.find(b"%", start, end) >= 0 else None
    if not first or first.end() > end:
        return
    yield _frame(text, first), first.end()
    start = tail = first.end()
    if end - start > LONGEST // 4:
        tail = _last_drawings(text, start, end)
    if tail > start and not _is_one_bar(text, first, tail):
        middle = text.find(b"%|", (start + tail) // 2, tail) if tail - start > LONGEST else -1
        if middle > start:
            yield from frames_in(text, start, middle)
            yield from frames_in(text, middle, end)
            return
        tail = start
    for match in _FRAME.finditer(text, tail, end + 2):
        if match.end() <= end:
            yield _frame(text, match), match.end()


def _last_drawings(text: bytes, start: int, end: int) -> int:
    """Where those start that show the last step, and when the one before it was reached."""
    is_rising, step = True, math.inf
    for count in range(1, _KEPT + 1):
        end = max(text.rfind(b"%|", start, end), start)
        if is_rising and (found := _STEP.match(text, end)) and int(found[1]) < step:
            step = int(found[1])
        else:
            is_rising = False
        if is_rising and count == _KEPT_IF_RISING:
            break
    return end


def _is_one_bar(text: bytes, first: re.Match[bytes], end: int) -> bool:
    """Whether all drawings from `first` to the one at `end` are of one bar, which never starts anew."""
    start, last = first.end(), _FRAME.match(text, end)
    if not last or last[2] != first[2] or int(last[1]) < int(first[1]) or text.find(b"?", start, end) >= 0:
        return False
    if _is_wanted(text, last.start()) != _is_wanted(text, first.start()):
        return False
    return text.count(b"%", start, end) == text.count(b"/%s [" % first[2], start, end)


def _is_wanted(text: bytes, at: int) -> bool:
    before = text[max(at - 100, 0) : at].rstrip(b" 0123456789")
    if not before.endswith(b":") or not (label := _LABEL.search(before)):  # tqdm ends a label so
        return True
    return _DECORATION.sub(b"", label[0]).strip(_NOT_LETTERS).lower() in _TRAINING_LABELS


def _frame(text: bytes, match: re.Match[bytes]) -> Frame | None:
    step, total, elapsed = int(match[1]), int(match[2]), None
    if not total or not _is_wanted(text, match.start()):
        return None
    if match[3]:
        elapsed = 0.0
        for part in match[3].split(b":"):
            elapsed = elapsed * 60 + int(part)
    return Frame(min(step, total), total, elapsed, not step and bool(_CURSOR_UP.match(text, match.end())))


def closed_at(text: bytes, last: Frame) -> int:
    """Where the bar with this last drawing was closed, or -1."""
    at = text.rfind(b"%d/%d [" % (last.step, last.total))
    return at if at >= 0 and _CLOSING.match(text, at) else -1


def is_undecided(frame: Frame, text: bytes, end: int) -> bool:
    """Whether the bytes that tell if this bar is nested may be still to come."""
    if frame.step or frame.nested or len(text) - end > LONGEST // 8:
        return False
    rest = text[end:].lstrip(b" ")
    return any(up.startswith(rest) for up in (b"\x1b[A", b"#033[A", b"[A"))
