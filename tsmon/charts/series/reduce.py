"""A curve cut down to the lowest and highest value in each column of dots, so that no spike is lost."""

from __future__ import annotations

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple, cast

from tsmon.charts.series.averages import smoothed
from tsmon.charts.series.blocks import LONG, extremes, listed, memoised, summary_of
from tsmon.charts.spec import Curve
from tsmon.model.series import Series

_Split = dict[int, slice]  # the indices of the points in each column that has any


class Grid(NamedTuple):
    """Equal columns from `start` to `end`. Each holds its left edge, and the last its right edge too."""

    start: float
    end: float
    columns: int

    def column(self, x: float) -> int:
        """The column that holds `x`, or the nearest."""
        if x >= self.end or x <= self.start:
            return max(self.columns - 1, 0) if x >= self.end else 0
        return min(int((x - self.start) / (self.end - self.start) * self.columns + 1e-9), self.columns - 1)

    def edge(self, column: int) -> float:
        # Slightly early, like `column`, so that rounding never decides where a point on an edge falls.
        if column <= 0 or column >= self.columns:
            return self.start if column <= 0 else self.end
        return self.start + (self.end - self.start) / self.columns * (column - 1e-9)


@dataclass(eq=False)
class Envelope:
    """`columns` are those that hold a finite value; `lows` and `highs` go with them."""

    points: range  # the indices of the series that are in view
    columns: array[int] = field(default_factory=lambda: array("i"))
    lows: array[float] = field(default_factory=lambda: array("d"))
    highs: array[float] = field(default_factory=lambda: array("d"))
    low: float = math.inf
    high: float = -math.inf
    nonfinite: list[int] = field(default_factory=list)  # columns that hold NaN or an infinity
    stretches: list[list[int]] = field(default_factory=list)  # first and last column of each unbroken line
    # Where the line crosses empty columns: from a column and value to a column and value.
    bridges: list[tuple[int, float, int, float]] = field(default_factory=list)
    crossings: list[int] = field(default_factory=list)  # edge columns where a line passes with no point
    drawn: tuple[Hashable, object] | None = None  # the last trace made of it, and for what scale


def x_at(curve: Curve, step: float) -> float:
    return curve.axis.interpolate(step) if curve.axis else step


def in_view(curve: Curve, start: float, end: float) -> range:
    """The indices of the points whose x is from `start` to `end`, both included."""
    key = curve.axis.interpolate if curve.axis else None
    steps = curve.series.steps
    return range(bisect_left(steps, start, key=key), bisect_right(steps, end, key=key))


def envelope_of(curve: Curve, grid: Grid, smoothing: float = 0.0) -> Envelope:
    def make() -> Envelope:
        if not smoothing:
            return _reduce(curve, grid)
        points = in_view(curve, grid.start, grid.end)
        return _reduce(curve._replace(series=smoothed(curve.series, smoothing, points)), grid)

    # The key has the axis' hash and ends, as the axis itself would keep an old version alive.
    axis = curve.axis and (hash(curve.axis), curve.axis.values[0], curve.axis.steps[0], curve.axis.steps[-1])
    return memoised(curve.series, "smooth" if smoothing else "envelope", (grid, axis, smoothing), make)


def _split(curve: Curve, grid: Grid, points: range) -> _Split:
    axis, steps = curve.axis, curve.series.steps
    edges = _inner_edges(grid)
    if axis and (len(points) <= grid.columns or axis.values[0] == axis.values[-1]):
        xs = [axis.interpolate(step) for step in steps[points.start : points.stop]]
        return _split_at([points.start + bisect_left(xs, edge) for edge in edges], points)
    if axis:
        edges = tuple(map(axis.inverse().interpolate, edges))
    if len(steps) < LONG:
        return _split_short(cast(memoryview, steps).tobytes(), edges, points)
    return _split_at([bisect_left(steps, edge, points.start, points.stop) for edge in edges], points)


@lru_cache(4)
def _inner_edges(grid: Grid) -> tuple[float, ...]:
    return tuple(map(grid.edge, range(1, grid.columns)))


@lru_cache(4)  # the runs of a sweep, and the metrics of a run, mostly log at the same steps
def _split_short(packed_steps: bytes, edges: tuple[float, ...], points: range) -> _Split:
    steps = array("d", packed_steps).tolist()
    return _split_at([bisect_left(steps, edge, points.start, points.stop) for edge in edges], points)


def _split_at(bounds: list[int], points: range) -> _Split:
    spans = enumerate(pairwise([points.start, *sorted(bounds), points.stop]))
    return {column: slice(start, stop) for column, (start, stop) in spans if start < stop}


def _reduce(curve: Curve, grid: Grid) -> Envelope:
    series = curve.series
    envelope = Envelope(in_view(curve, grid.start, grid.end))
    split = _split(curve, grid, envelope.points)
    _fill(envelope, series, split)
    columns, values = envelope.columns, series.values
    if columns and not envelope.nonfinite and columns[-1] - columns[0] == len(columns) - 1:
        envelope.stretches = [[columns[0], columns[-1]]]  # the usual long curve: no gap of any kind
    else:
        _join(envelope, [(column, values[at.start], values[at.stop - 1]) for column, at in split.items()])
    _reach_edges(envelope, curve, grid, split)
    envelope.low = min(envelope.lows, default=math.inf)
    envelope.high = max(envelope.highs, default=-math.inf)
    return envelope


def _fill(envelope: Envelope, series: Series, split: _Split) -> None:
    values = listed(series.values, 0, len(series)) if len(series) < LONG else None
    if values and math.isfinite(sum(values)):
        envelope.columns = array("i", list(split))
        envelope.lows, envelope.highs = extremes(map(values.__getitem__, split.values()))
        return
    for column, part in split.items():
        low, high, _, nonfinite = summary_of(series, part.start, part.stop)
        if nonfinite:
            envelope.nonfinite.append(column)
        if low <= high:
            envelope.columns.append(column)
            envelope.lows.append(low)
            envelope.highs.append(high)


def _join(envelope: Envelope, ends: list[tuple[int, float, float]]) -> None:
    """Join neighbours, given each column's first and last value, unless either end is not finite."""
    before, leaving = 0, math.nan
    for column, first, last in ends:
        if math.isfinite(leaving) and math.isfinite(first):
            envelope.stretches[-1][1] = column
            if column - before > 1:
                envelope.bridges.append((before, leaving, column, first))
        else:
            envelope.stretches.append([column, column])
        before, leaving = column, last


def _reach_edges(envelope: Envelope, curve: Curve, grid: Grid, split: _Split) -> None:
    """In a zoomed view, carry the line on to the edges, towards the points beyond them."""
    steps, values, points = curve.series.steps, curve.series.values, envelope.points

    def crossing(after: int, x: float) -> float:
        if not 0 < after < len(steps):
            return math.nan
        left, right = x_at(curve, steps[after - 1]), x_at(curve, steps[after])
        share = (x - left) / (right - left) if right > left else 0.0
        return values[after - 1] * (1 - share) + values[after] * share

    def add(place: int, column: int, value: float) -> None:
        envelope.columns.insert(place, column)
        envelope.lows.insert(place, value)
        envelope.highs.insert(place, value)
        envelope.crossings.append(column)

    last = grid.columns - 1
    entering, leaving = crossing(points.start, grid.start), crossing(points.stop, grid.end)
    if math.isfinite(entering) and 0 not in split:
        if points:
            envelope.bridges.append((0, entering, envelope.columns[0], values[points.start]))
            envelope.stretches[0][0] = 0
        else:
            envelope.stretches.append([0, 0])
        add(0, 0, entering)
    if math.isfinite(leaving) and last not in split and envelope.columns:
        value = values[points.stop - 1] if points else entering
        envelope.bridges.append((envelope.columns[-1], value, last, leaving))
        envelope.stretches[-1][1] = last
        add(len(envelope.columns), last, leaving)
