"""The mean curve of a group of runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tsmon.analysis.best import invalid_from
from tsmon.analysis.comparison.axes import position
from tsmon.analysis.statistics import mean, sd
from tsmon.model.run import Axis, Run
from tsmon.model.series import Series, per_series

_MOST_POINTS = 400  # of a mean curve; more than a chart has columns
_MOST_AVERAGED = 32  # rows that are averaged for one point of it
_LARGEST = 1e290  # beyond it, interpolating could overflow


class Band(NamedTuple):
    """A mean curve, and one standard deviation to each side. Its `steps` are places on the chart's axis."""

    mean: Series
    low: Series
    high: Series


def group_curve(runs: Sequence[Run], metric: str, axis: Axis = "step") -> Band | None:
    """At each point, over the runs that have got that far. None if no run has a value."""
    drawn = [run for run in runs if run.metrics.get(metric) and (axis == "step" or run.axes.get(axis))]
    curves = [curve for run in drawn if (curve := _reduced(run, metric, axis))]
    if not curves:
        return None
    places = max(curves, key=lambda curve: curve.steps[-1]).steps
    rows = []
    for place in places:
        values = [curve.interpolate(place) for curve in curves if curve.steps[0] <= place <= curve.steps[-1]]
        middle, deviation = mean(values), sd(values) or 0.0
        # The band stays within the values, or a reward of 0 to 1 would seem to pass 1.
        rows.append((middle, max(middle - deviation, min(values)), min(middle + deviation, max(values))))
    return Band(*(Series.of(places, column) for column in zip(*rows, strict=True)))


def _reduced(run: Run, metric: str, axis: Axis) -> Series:
    """The valid, finite values by their place on the axis; of a long curve, the means of equal stretches."""
    reduced = _by_step(run.metrics[metric], invalid_from(run, metric))
    if axis == "step":
        return reduced
    return Series.of((position(run, axis, step) for step in reduced.steps), reduced.values)


@per_series
def _by_step(series: Series, invalid: float) -> Series:
    valid = series.before(invalid)
    size = max(-(-len(valid) // _MOST_POINTS), 1)
    points = {}
    for start in range(0, len(valid), size):
        rows = valid.values[start : start + size : -(-size // _MOST_AVERAGED)]
        if finite := [value for value in rows if abs(value) < _LARGEST]:
            points[valid.steps[min(start + size, len(valid)) - 1]] = mean(finite)
    return Series.of(points, points.values())
