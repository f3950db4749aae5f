"""A small chart of a score against one parameter."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tsmon.charts import palette
from tsmon.charts.geometry.axes import DOTS_DOWN, Scale, Transform, fit
from tsmon.charts.names import shorten
from tsmon.charts.raster import StyleNumbers
from tsmon.charts.spec import Line, Piece
from tsmon.text import cells_of

_FEWEST_COLUMNS, _FEWEST_ROWS = 6, 2  # of the plotting area
_MARGIN = 12  # the first and last value stand a twelfth of the width from the edges
_BLANK = Piece(" ")


class ScatterPoint(NamedTuple):
    x: float | str  # if any is text, all are categories, in the order given
    label: str  # for its tick
    y: float
    spread: float = 0.0  # half the height of its error bar
    best: bool = False


def scatter(
    points: Sequence[ScatterPoint], width: int, height: int, log_x: bool = False, ascii: bool = False
) -> list[Line]:
    """Exactly `height` lines of `width` cells, with a tick at each value tried.

    Points that are not finite are left out. On a log axis, values up to 0 stand apart on the left.
    """
    points = [p for p in points if math.isfinite(p.y) and (isinstance(p.x, str) or math.isfinite(p.x))]
    rows = height - 2
    blank: list[Line] = [(Piece(" " * width),)] * height
    if not points or rows < _FEWEST_ROWS:
        return blank
    ends = [end for point in points for end in _bar(point)]
    scale, y_ticks = fit(min(ends), max(ends), Transform(), rows, steady=False)
    left = max(map(len, y_ticks.values()), default=0) + 1
    if (columns := width - left) < _FEWEST_COLUMNS:
        return blank

    glyphs, numbers = palette.glyphs(ascii), StyleNumbers()
    places = _columns(points, columns, log_x)
    pieces = _pieces(points, places, scale, glyphs)
    lines = []
    for row in range(rows):
        gutter = y_ticks[row] + glyphs.y_tick if row in y_ticks else glyphs.upright
        cells = [Piece(gutter.rjust(left), dim=True), *(pieces.get((row, x), _BLANK) for x in range(columns))]
        styles = b"".join(bytes([cell is not _BLANK and numbers.of(cell)]) * len(cell.text) for cell in cells)
        lines.append(numbers.line("".join(cell.text for cell in cells), styles))
    axis = "".join(glyphs.x_tick if column in places else glyphs.level for column in range(columns))
    labels = _labels(points, [left + place for place in places], width, ascii)
    return [*lines, (Piece(glyphs.corner.rjust(left) + axis, dim=True),), labels]


def _bar(point: ScatterPoint) -> tuple[float, float]:
    low, high = point.y - abs(point.spread), point.y + abs(point.spread)
    return (low, high) if math.isfinite(low) and math.isfinite(high) else (point.y, point.y)


def _columns(points: Sequence[ScatterPoint], columns: int, log_x: bool) -> list[int]:
    xs = [point.x for point in points if not isinstance(point.x, str)]
    if len(xs) < len(points):
        order = {x: place for place, x in enumerate(dict.fromkeys(point.x for point in points))}
        return [int((order[point.x] + 0.5) / len(order) * columns) for point in points]
    if log_x and (logs := [math.log10(x) for x in xs if x > 0]):
        apart = min(logs) - ((max(logs) - min(logs)) / 3 or 1)
        xs = [math.log10(x) if x > 0 else apart for x in xs]
    low, high = min(xs) / 2, max(xs) / 2  # halved, so that the difference cannot overflow
    margin = columns // _MARGIN + 1
    shares = [(x / 2 - low) / (high - low) if high > low else 0.5 for x in xs]
    return [margin + round(share * (columns - 1 - 2 * margin)) for share in shares]


def _pieces(
    points: Sequence[ScatterPoint], places: Sequence[int], scale: Scale, glyphs: palette.Glyphs
) -> dict[tuple[int, int], Piece]:
    """By row and column. Points lie over bars, and the best over all."""
    pieces = {}
    for point, column in zip(points, places, strict=True):
        bottom, top = map(scale.row, _bar(point))
        if 2 * abs(point.spread) * scale.gain < DOTS_DOWN:
            continue  # shorter than a row, though it may lie across two
        for row in range(max(top, 0), min(bottom + 1, scale.rows)):
            glyph = {top: glyphs.range_top, bottom: glyphs.range_bottom}.get(row, glyphs.upright)
            pieces[row, column] = Piece(glyph, dim=True)
    for point, column in sorted(zip(points, places, strict=True), key=lambda pair: pair[0].best):
        glyph = glyphs.best if point.best else glyphs.score
        pieces[scale.row(point.y), column] = Piece(glyph, bold=point.best)
    return pieces


def _labels(points: Sequence[ScatterPoint], places: Sequence[int], width: int, ascii: bool) -> Line:
    """Under their ticks, as many as fit: the best first, then the two ends."""
    is_category = any(isinstance(point.x, str) for point in points)
    room = (width - min(places) // 2) // len(set(places)) - 1 if is_category else width
    texts = shorten([point.label for point in points], min(max(room, 5), width), ascii)
    ends = min(places), max(places)
    order = sorted(range(len(points)), key=lambda n: (not points[n].best, places[n] not in ends, places[n]))
    placed: list[tuple[int, int, int]] = []
    for n in order:
        size = cells_of(texts[n])
        start = max(min(places[n] - (size - 1) // 2, width - size), 0)
        if all(start > end or start + size < begin for begin, end, _ in placed):
            placed.append((start, start + size, n))
    line, at = [], 0
    for start, end, n in sorted(placed):
        line.append(Piece(" " * (start - at) + texts[n], dim=not points[n].best, bold=points[n].best))
        at = end
    return (*line, Piece(" " * (width - at)))
