"""The chart's cursor and zoom: what the cursor reads, and where each goes next.

The cursor always rests on a logged point. Columns count from `Chart.left`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tsmon.charts.series.blocks import BLOCK, index_of, listed, summary_of
from tsmon.charts.series.reduce import Grid, in_view, x_at
from tsmon.charts.spec import Chart, Curve

Interval = tuple[float, float]
_PAN = 0.25  # of the window; it moves in jumps, since each pan redraws the whole chart
_FEWEST_POINTS = 4  # left in view; zooming in further shows nothing new


class Cursor(NamedTuple):
    x: float  # of a logged point
    column: Interval  # the x range of the chart's column that it was put in


def column_of(chart: Chart, x: float) -> int:
    """The column of the plotting area that holds `x`, or the nearest one."""
    return Grid(*chart.x_range, chart.columns).column(x)


def span_of(chart: Chart, column: int) -> tuple[float, float]:
    """The x at a column's left and right edges: the span to give to `reading`."""
    grid = Grid(*chart.x_range, chart.columns)
    return grid.edge(column), grid.edge(column + 1)


def reading(curve: Curve, x_from: float, x_to: float) -> tuple[int, float] | None:
    """The step and value of a logged point, never smoothed or interpolated; None beyond the curve's ends.

    Of several points in the span it is the most visible one: one that is not finite, else the
    furthest from their mean. With none in the span, it is the nearest.
    """
    series, points = curve.series, in_view(curve, x_from, x_to)
    if points:
        index = _most_visible(curve, points)
    elif 0 < points.start < len(series):
        middle = x_from / 2 + x_to / 2
        index = min(points.start - 1, points.start, key=lambda i: abs(x_at(curve, series.steps[i]) - middle))
    else:
        return None
    return int(series.steps[index]), series.values[index]


def _most_visible(curve: Curve, points: range) -> int:
    series = curve.series
    low, high, _, nonfinite = summary_of(series, points.start, points.stop)
    if not nonfinite:
        # With a neighbour on each side, since two points alone are equally far from their mean.
        mean = summary_of(series, max(points.start - 1, 0), min(points.stop + 1, len(series))).mean
        return index_of(series, high if high - mean >= mean - low else low, points.start, points.stop)
    return next(
        index
        for start in points[::BLOCK]
        for index, value in enumerate(listed(series.values, start, start + BLOCK), start)
        if not math.isfinite(value)
    )


def _around(curves: Sequence[Curve], x: float) -> Iterator[float]:
    """The x of each curve's points on either side of `x`."""
    for curve in curves:
        steps, index = curve.series.steps, in_view(curve, x, x).start
        yield from (x_at(curve, step) for step in steps[max(index - 1, 0) : index + 1])


def x_extent(curves: Sequence[Curve]) -> Interval:
    ends = [x_at(curve, curve.series.steps[end]) for curve in curves for end in (0, -1)]
    return min(ends), max(ends)


def _cursor_at(chart: Chart, x: float) -> Cursor:
    low, high = span_of(chart, column_of(chart, x))
    return Cursor(x, (min(low, x), max(high, x)) if chart.x_range[0] <= x <= chart.x_range[1] else (x, x))


def clicked(chart: Chart, curves: Sequence[Curve], column: int) -> Cursor:
    left, right = span_of(chart, column)
    x = left / 2 + right / 2
    return _cursor_at(chart, min(_around(curves, x), key=lambda other: abs(other - x)))


def stepped(cursor: Cursor | None, chart: Chart, curves: Sequence[Curve], by: int) -> Cursor:
    """In the next column that holds a point. Going left starts at the newest, going right at the first."""
    low, high = chart.x_range
    if cursor is None:
        edge = high if by < 0 else low
        near = list(_around(curves, edge))
        return _cursor_at(
            chart, min([x for x in near if low <= x <= high] or near, key=lambda x: abs(x - edge))
        )
    here = column_of(chart, cursor.x)
    edge = span_of(chart, here)[by > 0]
    # A point right on a column's edge may count to either side, so look just past it too.
    near = [*_around(curves, edge), *_around(curves, edge + by * (high - low) * 1e-9)]
    onward = [
        x for x in near if (x - cursor.x) * by > 0 and (column_of(chart, x) != here or not low <= x <= high)
    ]
    return _cursor_at(chart, min(onward, key=lambda x: x * by)) if onward else cursor


def panned(window: Interval | None, x: float) -> Interval | None:
    """The window, moved so that it holds `x`."""
    if window is None or window[0] <= x <= window[1]:
        return window
    span = window[1] - window[0]
    start = x - span * (_PAN if x < window[0] else 1 - _PAN)
    return start, start + span


def zoomed(
    window: Interval | None, cursor: Cursor | None, curves: Sequence[Curve], factor: float
) -> Interval | None:
    """Round the cursor, or without one, round the newest point in view."""
    first, last = x_extent(curves)
    low, high = window or (first, last)
    span = (high - low) * factor
    if span >= last - first:
        return None
    points = max(len(curve.series) for curve in curves)
    if factor < 1 and span < (last - first) * _FEWEST_POINTS / max(points, 4 * _FEWEST_POINTS):
        return window
    anchor = cursor.x if cursor else high
    start = min(max(anchor - (anchor - low) * factor, first), last - span)
    return start, start + span
