"""Turns successive captures of a terminal into the text that one launch has printed there.

A terminal keeps no times and no mark of who printed what, so both ends of a launch are told from the text.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from itertools import accumulate, takewhile

GAP = "[tsmon: the terminal no longer had the lines that were printed here]"

_CONTEXT = 20  # lines that must match, to find the place where the last capture ended
_REMEMBERED = 300  # lines; more than a screen, all of which may be wiped or drawn over
_MAX_ROWS = 100_000  # that are remembered; more than a capture holds

_BAR = re.compile(r"[^|{]*%\|[^|]*\|[^]{]*\]?")
# This, `_MEASURE` and `_END` are compiled on first use, as most jobs print to a file.
_PROMPT = r"(\(\S+\) )*(\[?[\w.-]+@[\w.-]+[: ][^$#%]*([$#]|(?<![0-9])%)|(ba)?sh-[0-9.]+[$#]|[$❯➜])( |$)"
_MEASURE = r"(?i)(loss|acc|accuracy|reward|epoch|step|iter)\w{0,20}[ :=\[(]{1,9}[0-9]"  # in a plain print
_SEVERAL_COMMANDS = re.compile(r";|&&|\|\||^> ")
# How a training ends: with its summary, with Ctrl-C or Ctrl-Z, or with the shell's word for a signal.
_END = r"\{'train_runtime'|\^[CZ\\]|(^|\]|[0-9] ) *(Killed|Terminated|Aborted|Segmentation fault|Bus error)\b"
_ROOT_CAUSE, _RULE = "Root Cause (first observed failure):", "=" * 10  # the end of torchrun's report
_TOP_FRAME = re.compile(r'File ".*", line [0-9]+, in <module>')
_RANK = re.compile(r"^\[rank[0-9]+\]: ")


class Transcript:
    """`add` and `finish` take a capture, and return the text to append to the log."""

    def __init__(self, commands: Sequence[str], is_typed: bool, is_first: bool) -> None:
        """`commands`: words that may have been typed to start it. `is_typed`: no script started it.

        `is_first`: the terminal was opened to run it.
        """
        self.is_following = False  # all that was printed since the last capture is this launch's
        self._commands, self._is_typed, self._is_first = commands, is_typed, is_first
        self._keys: list[str] = []  # of the last lines that were passed, be they this launch's or not
        self._rows: dict[int, None] = {}  # the hashes of the rows that were taken, oldest first
        self._unfinished = ""  # the last line of the log, which has no line end yet

    @property
    def has_rows(self) -> bool:
        return bool(self._rows)

    def reaches(self, lines: Sequence[str]) -> bool:
        """Whether a capture of only the last lines leaves none out."""
        keys = list(filter(None, map(_key, lines[1:])))  # the first may be the end of a wrapped line
        return _end_of(self._keys, keys) > 0

    def add(self, lines: Sequence[str], written: float = math.inf) -> str:
        """`written`: the most bytes that the launch can have printed so far."""
        new, has_gap = self._new_in(lines)
        if not self.is_following:
            start, is_sure = self._start(new, written)
            self._remember(new[:start])
            new, has_gap = new[start:], not is_sure and start < len(new)
        self.is_following = True
        return self._write(*_split(new), has_gap)

    def finish(self, lines: Sequence[str]) -> str:
        """The launch has ended or was suspended, so the terminal is the shell's again."""
        if not self.is_following:
            return ""
        self.is_following = False
        new, has_gap = self._new_in(lines)
        own = list(takewhile(lambda line: not re.match(_PROMPT, line), new))
        ends = (index + 1 for index, line in enumerate(own) if _is_output(line))
        own = own[: max([*ends, _after_ending(own)])]
        return self._write(own, "", has_gap and bool(own)) + self._end_line()

    def _new_in(self, lines: Sequence[str]) -> tuple[list[str], bool]:
        """The lines that were not passed yet, and whether some may have been missed before them."""
        places = [index for index, line in enumerate(lines) if line.strip()]
        keys = [_key(lines[index]) for index in places]
        changed: set[str] = set()  # the last known lines may have been wiped or drawn over since
        present, end = set(keys), 0
        while self._keys and not (end := _end_of(self._keys, keys) if self._keys[-1] in present else 0):
            changed.add(self._keys.pop())
        has_gap = bool(changed) and (not end or any(map(_is_row, changed - present)))
        if changed or not end:
            end = max((at + 1 for at in range(end, len(keys)) if hash(keys[at]) in self._rows), default=end)
            self._keys = keys[:end][-_REMEMBERED:]
        later = lines[places[end - 1] + 1 if end else 0 : places[-1] + 1] if places else ()
        return [line.rstrip() for line in later], has_gap

    def _remember(self, lines: Sequence[str]) -> None:
        self._keys = [*self._keys, *filter(None, map(_key, lines))][-_REMEMBERED:]

    def _start(self, lines: Sequence[str], written: float) -> tuple[int, bool]:
        """Where the launch's output begins, and whether that is its very beginning."""
        start = max((index + 1 for index, line in enumerate(lines) if self._is_command(line)), default=0)
        is_own = start and self._is_typed and any(words in lines[start - 1] for words in self._commands)
        if is_own and not any(map(_SEVERAL_COMMANDS.search, lines[start - 1 : start + 1])):
            return start, True
        start += _after_ending(lines[start:])  # an earlier training of a script or a loop
        is_sure = bool(start) or self._is_first
        if not is_sure:
            start = next((index for index, line in enumerate(lines) if _is_output(line)), len(lines))
        earliest = _earliest_start(lines, written)  # a plain script ends without a word
        return (earliest, True) if earliest > start else (start, is_sure)

    def _is_command(self, line: str) -> bool:
        return bool(re.match(_PROMPT, line)) or any(words in line for words in self._commands)

    def _write(self, settled: Sequence[str], unfinished: str, has_gap: bool) -> str:
        parts = [self._end_line() + GAP + "\n"] if has_gap else []
        self._remember(settled)
        for line in settled:
            parts.append(self._draw(line) + "\n")
            self._unfinished = ""
            if _is_row(line):
                self._rows[hash(_key(line))] = None
                if len(self._rows) > _MAX_ROWS:
                    del self._rows[next(iter(self._rows))]
        return "".join(parts) + (unfinished and self._draw(unfinished))

    def _draw(self, line: str) -> str:
        """The rest of the unfinished line if it has only grown, or else all of it, drawn over that."""
        drawn, self._unfinished = self._unfinished, line
        return line[len(drawn) :] if line.startswith(drawn) else "\r" + line

    def _end_line(self) -> str:
        """With no line end, which after a bar would say that the program had closed it."""
        drawn, self._unfinished = self._unfinished, ""
        return "" if not drawn else "\r" if _BAR.fullmatch(drawn) else "\n"


def _split(lines: Sequence[str]) -> tuple[Sequence[str], str]:
    """The lines that will stay as they are, and the next, which is an open bar or may be under way."""
    end = len(lines)
    while end and (not lines[end - 1] or _BAR.fullmatch(lines[end - 1])):
        end -= 1
    # Of several bars, full ones were left behind, and those below an open one are of inner loops.
    while end < len(lines) - 1 and (not lines[end] or "100%|" in lines[end]):
        end += 1
    if lines and end == len(lines) and not lines[-1].endswith("}"):
        end -= 1
    return lines[:end], "".join(lines[end : end + 1])


def _key(line: str) -> str:
    """It stays the same when a line is wrapped at another width."""
    return line.replace(" ", "")


def _end_of(known: Sequence[str], keys: Sequence[str]) -> int:
    """Where in `keys` the known lines end, or 0. The last place, as an earlier training may have the same."""
    context = known[-_CONTEXT:]
    for end in range(len(keys), 0, -1):
        if keys[end - 1 : end] == context[-1:]:
            size = min(len(context), end)
            found, wanted = keys[end - size : end], context[-size:]
            if found[1:] == wanted[1:] and wanted[0].endswith(found[0]):  # the oldest line may be cut
                return end
    return 0


def _is_row(line: str) -> bool:
    return "{'" in line and "}" in line


def _is_output(line: str) -> bool:
    """Whether it is plainly a training's."""
    return bool(_is_row(line) or _BAR.match(line) or re.search(_MEASURE, line))


def _earliest_start(lines: Sequence[str], written: float) -> int:
    """The index from which on so many bytes can have made the lines. One tab makes many spaces."""
    sizes = (len(" ".join([*line.split(), ""]).encode()) for line in reversed(lines))
    return sum(total > written + 1 for total in accumulate(sizes))  # the last may have no line end


def _after_ending(lines: Sequence[str]) -> int:
    """The index after the last words of the last program that ended in these lines, or 0."""
    after, in_traceback, in_report = 0, False, False
    for index, line in enumerate(lines):
        text = _RANK.sub("", line)
        in_traceback = in_traceback or bool(_TOP_FRAME.search(text))
        in_report = in_report or text == _ROOT_CAUSE
        if (
            in_traceback
            or in_report
            or re.search(_END, text)
            or (after == index > 0 and _BAR.fullmatch(text))
        ):
            after = index + 1
            in_traceback = in_traceback and text.startswith(" ")
            in_report = in_report and not text.startswith(_RULE)
    return after
