"""Where a curve may end. Little can be known, so most of this is about declining to say."""

from __future__ import annotations

import math
from bisect import bisect_right
from itertools import pairwise
from typing import NamedTuple

from tsmon.analysis.comparison.scores import level_noise, row_noise
from tsmon.analysis.level import is_batch_metric
from tsmon.analysis.metrics import is_evaluation, is_loss
from tsmon.analysis.statistics import fit_line
from tsmon.model.run import Goal
from tsmon.model.series import Series, per_series

EARLIEST = 0.2  # of the planned steps. Before it, warm-up decides more than the configuration does
_STRETCHES = 10  # a curve is reduced to the means of this many
_MOST_AVERAGED = 256  # rows of a stretch
_FEWEST_POINTS = 3
_RECENT = 0.4  # of the steps so far: the slope is fitted from here on
_SHRINK = 0.5  # of the slope is carried forward; curves flatten
_LUCK = 3  # times the noise
WIDEST = 0.5  # of the value


class Widths(NamedTuple):
    """Half the range, as a logarithm, is the sum of three terms with these weights."""

    change: float  # the change that is forecast
    noise: float  # the curve's noise
    distance: float  # the logarithm of the planned steps over the steps so far


# Chosen by `python -m bench.sweeps.forecast --tune`.
WIDTHS = Widths(change=0.5, noise=1.0, distance=0.17)


class Trend(NamedTuple):
    """A curve so far, as the means of up to ten equal stretches of its steps."""

    steps: list[float]
    values: list[float]
    noise: float  # the standard error of the last value


def trend_of(series: Series, metric: str) -> Trend | None:
    """None for a curve that is too short, or is not finite of late."""
    return _trend(series, is_batch_metric(metric))


@per_series
def _trend(series: Series, by_level: bool) -> Trend | None:
    last, count = series.steps[-1], len(series)
    bounds = {bisect_right(series.steps, last * part / _STRETCHES) for part in range(_STRETCHES)} | {count}
    steps, values = [], []
    for start, stop in pairwise(sorted(bounds)):
        rows = slice(start, stop, -(-(stop - start) // _MOST_AVERAGED))
        value = sum(series.values[rows]) / len(series.values[rows])
        if math.isfinite(value):
            steps.append((series.steps[start] + series.steps[stop - 1]) / 2)
            values.append(value)
        elif stop == count:
            return None
    if len(steps) < _FEWEST_POINTS:
        return None
    return Trend(steps, values, (level_noise if by_level else row_noise)(series, count))


@per_series
def final_range(
    series: Series, metric: str, goal: Goal, max_steps: int, widths: Widths = WIDTHS
) -> tuple[float, float] | None:
    """Where the last evaluation, or the final level, is likely to lie. None if that is too wide to help.

    Only a loss is forecast, or an evaluation between 0 and 1 by its distance from 1.
    """
    is_share = goal == "max" and is_evaluation(metric)
    if not (is_share or (goal == "min" and is_loss(metric))) or series.steps[-1] < EARLIEST * max_steps:
        return None
    trend = trend_of(series, metric)
    if trend is None or (is_share and min(trend.values) < 0):
        return None
    errors = [1 - value for value in trend.values] if is_share else trend.values
    if min(errors) <= 0:
        return None
    start = min(bisect_right(trend.steps, _RECENT * trend.steps[-1]), len(errors) - _FEWEST_POINTS)
    xs, ys = [math.log(step) for step in trend.steps[start:]], [math.log(error) for error in errors[start:]]
    slope, scatter = fit_line(xs, ys)
    distance = max(math.log(max_steps) - xs[-1], 0.0)
    change = _SHRINK * slope * distance
    noise = max(scatter, trend.noise / errors[-1])
    half = widths.change * abs(change) + widths.noise * noise + widths.distance * distance
    if 2 * half > WIDEST:
        return None
    low, high = (errors[-1] * math.exp(change + side * half) for side in (-1, 1))
    return (max(1 - high, 0.0), 1 - low) if is_share else (low, high)


def best_case(trend: Trend, sign: int, max_steps: int) -> float:
    """The best that a run could plausibly reach, times `sign`.

    It is allowed to return to its best level of the later half of its steps, and from there to improve
    until the end at its fastest recent pace. Real curves flatten, so this flatters nearly all of them.
    """
    start = min(bisect_right(trend.steps, trend.steps[-1] / 2), len(trend.steps) - 2)
    steps, values = trend.steps[start:], [value * sign for value in trend.values[start:]]
    by_ratio = sign > 0 and min(values) > 0  # a loss falls by shares, and stays above 0
    heights = list(map(math.log, values)) if by_ratio else values
    earlier = zip(steps[:-1], heights, strict=False)
    pace = max(0.0, *((height - heights[-1]) / (steps[-1] - step) for step, height in earlier))
    reach = min(heights) - pace * max(max_steps - steps[-1], 0)
    return (math.exp(reach) if by_ratio else reach) - _LUCK * trend.noise
