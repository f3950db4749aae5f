"""Draws a chart: lays it out, has a back end draw the dots, and adds axes and symbols."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from tsmon.charts import palette, raster
from tsmon.charts.geometry.layout import ChartLayout, Stroke, lay_out
from tsmon.charts.geometry.trace import Cells, Trace
from tsmon.charts.raster import StyleNumbers
from tsmon.charts.series.blocks import LONG, blocks_of
from tsmon.charts.spec import Chart, ChartOptions, Curve, Piece
from tsmon.model.run import Run

# plotext's time grows with each of these. Beyond them keys would lag, so the rasteriser draws.
PLOTEXT_CURVES = 2
_PLOTEXT_POINTS = 120  # ends of straight lines, at 0.03 ms each; a trend on a wide screen has about 50
_PLOTEXT_DOTS = 1200  # with more dots, splitting a curve into straight lines takes too long
_NOT_BLANK = re.compile("[^ ]+")
_ASCII_FAINT, _ASCII_STRONG = str.maketrans("_-'/\\|", "......"), str.maketrans("_.-'", "====")

_has_plotext = False


def warm_up() -> None:
    """Import plotext, which takes 0.2 s; until then the rasteriser draws. Safe to call from any thread."""
    global _has_plotext
    with suppress(ImportError, OSError):  # its compiled kernel is missing, or is not for this machine
        import tsmon.charts.plotext_dots  # noqa: F401

        _has_plotext = True


def prepare(runs: Iterable[Run]) -> None:
    """Summarise very long curves ahead of their first drawing. Meant for a reader thread."""
    for run in runs:
        for series in run.metrics.values():
            if len(series) >= LONG:
                blocks_of(series)


def draw(curves: Sequence[Curve], view: ChartOptions, width: int, height: int, small: bool = False) -> Chart:
    """Call from one thread only. A `small` chart has fewer ticks, and is never drawn by plotext."""
    if width < 1 or height < 1:
        return Chart(((),) * max(height, 0), 0, 0, (0.0, 1.0), (0.0, 1.0))
    layout = lay_out(curves, view, width, height, small)
    glyphs = palette.glyphs(view.ascii)
    numbers = StyleNumbers()
    strokes, size = _numbered(layout.strokes, numbers), (layout.columns, layout.rows)
    may_use_plotext = _has_plotext and not small and not view.ascii and len(curves) <= PLOTEXT_CURVES
    cells = (may_use_plotext and _with_plotext(strokes, *size)) or raster.paint(strokes, *size, view.ascii)
    if layout.behind:
        _put_behind(cells, raster.paint(_numbered(layout.behind, numbers), *size, view.ascii), view.ascii)

    frame = bytes([numbers.of(Piece("", dim=True))])
    has_axis = height - layout.rows > 1
    if has_axis:
        cells.glyphs.append(_x_axis(layout, glyphs))
        cells.styles.append(frame * layout.columns)
    for (row, column), piece in layout.symbols.items():
        row = min(row, len(cells.glyphs) - 1)
        _put(cells, row, column, piece.text, bytes([numbers.of(piece)]))

    lines = []
    for row, (text, styles) in enumerate(zip(*cells, strict=True)):
        gutter = _gutter(layout, row, glyphs)
        lines.append(numbers.line(gutter + text, frame * len(gutter) + styles))
    if height > layout.rows:
        lines.append((Piece(_x_labels(layout, width), dim=True),))
    limits, kind = layout.scale.limits(), layout.scale.transform.kind
    return Chart(tuple(lines), layout.left, layout.columns, layout.x_range, limits, layout.clipped, kind)


def _numbered(strokes: Sequence[Stroke], numbers: StyleNumbers) -> list[tuple[Trace, int]]:
    return [(trace, numbers.of(style)) for trace, style in strokes]


def _with_plotext(strokes: Sequence[tuple[Trace, int]], columns: int, rows: int) -> Cells | None:
    """None if there is nothing to draw, or plotext would be too slow."""
    from tsmon.charts import plotext_dots

    dots = sum(sum(trace.stops) - sum(trace.starts) for trace, _ in strokes)
    is_quick = strokes and dots <= _PLOTEXT_DOTS
    return plotext_dots.paint(strokes, columns, rows, _PLOTEXT_POINTS) if is_quick else None


def _put(cells: Cells, row: int, column: int, text: str, styles: bytes) -> None:
    end = column + len(text)
    cells.glyphs[row] = cells.glyphs[row][:column] + text + cells.glyphs[row][end:]
    cells.styles[row] = cells.styles[row][:column] + styles + cells.styles[row][end:]


def _put_behind(cells: Cells, behind: Cells, ascii: bool) -> None:
    """A cell has one colour, so where the smooth line passes, the raw curve is hidden."""
    for row, (text, styles) in enumerate(zip(*cells, strict=True)):
        # Without colour or braille, only a fainter glyph can put the raw curve in the background.
        faint = behind.glyphs[row].translate(_ASCII_FAINT) if ascii else behind.glyphs[row]
        cells.glyphs[row], cells.styles[row] = faint, behind.styles[row]
        for run in _NOT_BLANK.finditer(text):
            line = run[0].translate(_ASCII_STRONG) if ascii else run[0]
            _put(cells, row, run.start(), line, styles[run.start() : run.end()])


def _gutter(layout: ChartLayout, row: int, glyphs: palette.Glyphs) -> str:
    if not layout.left:
        return ""
    if row == layout.rows:
        return glyphs.corner.rjust(layout.left)
    label = layout.y_ticks.get(row)
    return (label + glyphs.y_tick if label else glyphs.upright).rjust(layout.left)


def _x_axis(layout: ChartLayout, glyphs: palette.Glyphs) -> str:
    axis = [glyphs.level] * layout.columns
    for column in layout.estimated:
        axis[column] = glyphs.estimated
    for column, _ in layout.x_ticks:
        axis[column] = glyphs.x_tick
    return "".join(axis)


def _x_labels(layout: ChartLayout, width: int) -> str:
    text = ""
    for column, figure in layout.x_ticks:
        label = f"~{figure}" if column in layout.estimated and figure != "0" else figure
        start = max(min(layout.left + column - (len(label) - 1) // 2, width - len(label)), 0)
        if (start > len(text) or not text) and len(label) <= width:
            text = text.ljust(start) + label
    return text.ljust(width)
