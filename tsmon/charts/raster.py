"""Dots to cells, without plotext.

A whole canvas is one integer with a byte for each cell, so merging two curves is a single OR.
"""

from __future__ import annotations

import re
from array import array
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate

from tsmon.charts.geometry.trace import Cells, Trace
from tsmon.charts.spec import Line, Piece

_LEFT, _RIGHT = (0x40, 0x04, 0x02, 0x01), (0x80, 0x20, 0x10, 0x08)  # braille's bits, from the bottom
_BRAILLE = " " + "".join(chr(0x2800 + bits) for bits in range(1, 256))
_USED = bytes([0] + [0xFF] * 255)
_SPARSE = _LEFT[1] | _RIGHT[3]  # two dots that tile evenly
_THIN = bytes(bits & _SPARSE if bits.bit_count() > 2 and bits & _SPARSE else bits for bits in range(256))
_MOST_REMEMBERED = 80  # traces: a full overlay, in which a key or a new row changes only one or two

_MOST_STYLES = 255  # a cell's style is one byte
_SAME_STYLE = re.compile(rb"\0*([^\0])(?:\1|\0)*", re.DOTALL)  # blank cells join their neighbour's style


def _nearest_ascii(bits: int) -> str:
    left, right = ([dot for dot, bit in enumerate(side) if bits & bit] for side in (_LEFT, _RIGHT))
    dots = left + right
    if not dots:
        return " "
    if max(dots) - min(dots) < 2:
        return "_..--''"[max(dots) + min(dots)]
    lean = sum(right) / len(right) - sum(left) / len(left) if left and right else 0
    return "/" if lean > 1 else "\\" if lean < -1 else "|"


@lru_cache(1)
def _ascii() -> str:
    return "".join(map(_nearest_ascii, range(256)))


@lru_cache(16)
def _ramps(rows: int) -> list[list[int]]:
    """For each side of a column of cells, and each height: the bits of all dots below it."""
    return [
        list(accumulate((bit << 8 * row for row in range(rows) for bit in side), initial=0))
        for side in (_LEFT, _RIGHT)
    ]


@lru_cache(_MOST_REMEMBERED)
def _canvas(packed_starts: bytes, packed_stops: bytes, rows: int, thin: bool) -> tuple[int, int]:
    """A trace's dots, and a mask of the cells that have any."""
    left, right = _ramps(rows)
    starts, stops = iter(array("H", packed_starts)), iter(array("H", packed_stops))
    cells = b"".join(
        [
            (left[left_start] ^ left[left_stop] | right[start] ^ right[stop]).to_bytes(rows, "big")
            for left_start, left_stop, start, stop in zip(starts, stops, starts, stops, strict=True)
        ]
    )
    cells = cells.translate(_THIN) if thin else cells
    return int.from_bytes(cells, "big"), int.from_bytes(cells.translate(_USED), "big")


def paint(strokes: Sequence[tuple[Trace, int]], columns: int, rows: int, ascii: bool = False) -> Cells:
    """Draw each trace with its style number, from 1 to 255."""
    size = columns * rows
    ones = int.from_bytes(b"\1" * size, "big")
    dots = styles = banded = 0
    for trace, style in strokes:
        packed = (array("H", ends).tobytes() for ends in (trace.starts, trace.stops))
        bits, used = _canvas(*packed, rows, trace.thin)
        # One ASCII glyph cannot show two lines, so there the later takes the cell.
        # A line also clears a band from its cells, or it would be lost among those dots.
        cleared = used if ascii else 0 if trace.thin else used & banded
        dots = dots & ~cleared | bits
        banded = banded | used if trace.thin else banded & ~used
        styles ^= (styles ^ ones * style) & used
    glyphs = dots.to_bytes(size, "big").decode("latin-1").translate(_ascii() if ascii else _BRAILLE)
    numbers = styles.to_bytes(size, "big")
    return Cells([glyphs[row::rows] for row in range(rows)], [numbers[row::rows] for row in range(rows)])


class StyleNumbers:
    """Numbers the styles of one chart from 1."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[int | None, bool, bool], int] = {}

    def of(self, piece: Piece) -> int:
        return min(self._numbers.setdefault(piece[1:], len(self._numbers) + 1), _MOST_STYLES)

    def line(self, text: str, styles: bytes) -> Line:
        """As few pieces as possible, as each one sends a colour code to the terminal."""
        known = list(self._numbers)
        found = _SAME_STYLE.finditer(styles)
        pieces = [Piece(text[run.start() : run.end()], *known[run[1][0] - 1]) for run in found]
        return tuple(pieces) or (Piece(text),)
