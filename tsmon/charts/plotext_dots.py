"""The only module that calls plotext.

One NaN, or a point far beyond the limits, aborts the whole process inside it. So it is given
nothing but whole numbers of dots, all on the canvas. It has one figure: use one thread.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from functools import lru_cache

import plotext  # type: ignore[import-untyped]

from tsmon.charts.geometry.axes import DOTS_DOWN
from tsmon.charts.geometry.trace import DOTS_ACROSS, Cells, Trace

_COLOUR = re.compile(r"\x1b\[(?:0|38;5;([0-9]+))m")
_TOLERANCE = 0.49  # of a dot; at 0.5, rounding inside plotext would decide which dot a line takes


def paint(strokes: Sequence[tuple[Trace, int]], columns: int, rows: int, most_points: int) -> Cells | None:
    """Draw each trace with its style number, from 1 to 255, which plotext carries as a colour.

    Returns None, without calling plotext, if that would take more than `most_points`.
    """
    lines = [(*_vertices(trace), style) for trace, style in strokes]
    if sum(len(line[0]) for line in lines) > most_points:
        return None
    figure = plotext.figure
    _set_up(columns, rows)
    figure.clear.data()
    for xs, ys, joined, style in lines:
        if xs:
            marker = plotext.marker("braille", pixel=plotext.pixel(foreground=style))
            signal = figure.signal(xs, ys, marker=marker)
            for index in joined:
                signal.line(index)
            figure.draw(signal)
    return _cells(figure.build().string().split("\n")[:rows])


@lru_cache(1)  # the figure keeps these settings, so they are made again only when the size changes
def _set_up(columns: int, rows: int) -> None:
    """A bare canvas, on which a point's coordinates are those of its dot."""
    plotext.terminal.limit(False, False)
    figure = plotext.figure
    figure.clear()
    figure.plot_size(columns, rows)
    figure.theme("colorless")
    figure.legend(False)
    figure.axes(False)
    for name, dots in (("x", columns * DOTS_ACROSS), ("y", rows * DOTS_DOWN)):
        ruler = figure.ruler(name)
        ruler.ticks([])
        ruler.alignment(lim="edge")
        ruler.lim(-0.5, dots - 0.5)


def _vertices(trace: Trace) -> tuple[list[int], list[int], list[int]]:
    """Few straight lines that give exactly the trace's dots, as plotext's time goes by the point.

    Returns the x and y of their ends, and the indices of those that are joined to the one before.
    """
    xs: list[int] = []
    ys: list[int] = []
    joined: list[int] = []
    for path in _paths(trace):
        ends = [0]
        while ends[-1] < len(path) - 1:
            ends.append(max(_reach(path, ends[-1], 0), _reach(path, ends[-1], 1)))
        joined += range(len(xs) + 1, len(xs) + len(ends))
        xs += [path[end][0] for end in ends]
        ys += [path[end][1] for end in ends]
    return xs, ys, joined


def _paths(trace: Trace) -> list[list[tuple[int, int]]]:
    """The dots, in runs in which each touches the one before."""
    paths: list[list[tuple[int, int]]] = []
    x = y = -2  # the last dot
    for column, (start, stop) in enumerate(zip(trace.starts, trace.stops, strict=True)):
        if start >= stop:
            continue
        dots = range(start, stop) if abs(start - y) <= abs(stop - 1 - y) else range(stop - 1, start - 1, -1)
        if column - x > 1 or abs(dots[0] - y) > 1:
            paths.append([])
        paths[-1] += [(column, dot) for dot in dots]
        x, y = column, dots[-1]
    return paths


def _reach(path: Sequence[tuple[int, int]], first: int, along: int) -> int:
    """The furthest dot to which a line passes through all between, with one dot for each x (0) or y (1)."""
    origin, across = path[first][along], path[first][1 - along]
    way = path[first + 1][along] - origin
    least, most = -math.inf, math.inf  # the slopes that pass through all dots so far
    found = first
    for length in range(1, len(path) - first if way else 0):
        dot = path[first + length]
        if dot[along] != origin + way * length:
            break
        rise = dot[1 - along] - across
        if least < rise / length < most:
            found = first + length
        least, most = max(least, (rise - _TOLERANCE) / length), min(most, (rise + _TOLERANCE) / length)
        if least >= most:
            break
    return found


def _cells(lines: list[str]) -> Cells:
    cells = Cells([], [])
    for line in lines:
        parts = _COLOUR.split(line)
        texts, styles = parts[::2], [None, *parts[1::2]]
        cells.glyphs.append("".join(texts))
        cells.styles.append(
            b"".join(
                [bytes([int(style or 0)]) * len(text) for text, style in zip(texts, styles, strict=True)]
            )
        )
    return cells
