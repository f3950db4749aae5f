"""Two lines through a noisy curve: the smoothing that the user chooses, and the trend.

Smoothing is a moving average of earlier points, and lags. The trend averages on both sides of a point, but
never across a change too large to be noise, so a collapse stays sharp and a spike keeps its height.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise, repeat
from typing import NamedTuple

from tsmon.analysis.level import is_noisy, jitter
from tsmon.charts.series.blocks import (
    BLOCK,
    LONG,
    Summary,
    blocks_of,
    extremes,
    index_of,
    listed,
    mean_of,
    memoised,
    summary_of,
)
from tsmon.charts.spec import Curve
from tsmon.model.series import Series

_FEWEST_SMOOTHED = 10  # a shorter curve is drawn as it is
_MOST_POINTS = 2048  # several to a column on the widest screen; more are averaged in groups first
_NEGLIGIBLE = 1e-6  # points whose weight has fallen below this cannot move a dot

FINE, COARSE = 128, 48  # the most points of a trend: in a chart of a few curves, and among many
_FEWEST_TRENDED = 20  # points in view; with fewer, the rows themselves are easier to read
_RAGGED = 0.008  # jitter of about one dot on a tall chart, which blurs a line of many rows
_VERY_NOISY = 0.15  # jitter at which a fine trend would only follow the noise
_REACH = 4  # groups on either side that a point is averaged with, at most
_EDGE = 2.5  # a change this many times the groups' jitter is not noise (about 5 standard deviations)
_SPIKE = 4  # a spike is this many times further from its group's mean than a usual group's extreme


def is_smoothed(curve: Curve, weight: float) -> bool:
    return 0 < weight < 1 and not curve.evaluation and len(curve.series) >= _FEWEST_SMOOTHED


def smoothed(series: Series, weight: float, points: range) -> Series:
    """The exponential moving average around `points`, each earlier point counting `weight` times less.

    With many points in view it runs over the means of equal groups. That bounds the cost, and
    keeps smoothing visible on a million rows, where a few rows' average would look like the raw curve.
    """
    size = 1
    while len(points) > size * _MOST_POINTS:
        size *= 2
    memory = math.log(_NEGLIGIBLE) / math.log(weight)
    start = max(points.start // size - 1 - int(min(memory, _MOST_POINTS)), 0) * size
    stop = min((points.stop // size + 2) * size, len(series))
    if size == 1:
        values = listed(series.values, start, stop)
        return Series.of(listed(series.steps, start, stop), moving_average(values, weight))
    starts = range(start, stop, size)
    means = [_mean(series, first, min(first + size, stop)) for first in starts]
    steps = [series.steps[min(first + size, stop) - 1] for first in starts]
    return Series.of(steps, moving_average(means, weight))


def _mean(series: Series, start: int, stop: int) -> float:
    if stop - start < BLOCK or stop % BLOCK:
        return mean_of(series.values[start:stop])
    return mean_of(blocks_of(series).means[start // BLOCK : stop // BLOCK])


def moving_average(values: Sequence[float], weight: float) -> list[float]:
    """NaN and infinities stay where they are, and the average carries on past them."""
    if not math.isfinite(sum(values)) and len(finite := list(filter(math.isfinite, values))) < len(values):
        averages = iter(moving_average(finite, weight))
        return [next(averages) if math.isfinite(value) else value for value in values]
    level, gain = 0.0, 1 - weight
    shares = _shares(weight, len(values))
    return [
        (level := level * weight + value * gain) / share for value, share in zip(values, shares, strict=True)
    ]


@lru_cache(4)
def _shares(weight: float, count: int) -> list[float]:
    """The total weight of the first n points. Dividing by it removes the average's bias towards zero."""
    return [1 - weight**points for points in range(1, count + 1)]


class TrendLine(NamedTuple):
    series: Series
    skips: bool  # some of the rows are not finite


def has_trend(curve: Curve, points: range) -> bool:
    if curve.evaluation or len(points) < _FEWEST_TRENDED:
        return False
    return is_noisy(curve.series) or (len(points) > FINE and jitter(curve.series) > _RAGGED)


def trend_of(series: Series, points: range, most: int = FINE) -> TrendLine:
    """Around `points`. Rows are grouped from the first, by a power of two, so new ones move only the end."""
    # The noise is measured again only when the rows double, so that the trend does not flicker.
    if most == FINE and jitter(series, 1 << (len(series) // 2).bit_length()) > _VERY_NOISY:
        most //= 2
    size = 1 << ((max(len(points), 1) - 1) // most).bit_length()
    start = max(points.start // size - _REACH, 0) * size
    stop = min((points.stop // size + _REACH) * size, len(series))
    # With few groups each covers more of the curve, so fewer neighbours are averaged.
    reach = _REACH - (most < FINE) if most > COARSE and len(points) > FINE // 2 else _REACH // 2
    key = start, stop, size, reach
    return memoised(series, "trend", key, lambda: _trend(series, *key))


def _trend(series: Series, start: int, stop: int, size: int, reach: int) -> TrendLine:
    bounds = [*(range(start, stop - size + 1, size) or [start]), stop]  # the last group takes what is left
    groups = _summaries(series, bounds)
    places = [(first + last - 1) // 2 for first, last in pairwise(bounds)]
    places[0], places[-1] = start, stop - 1
    levels = _averaged([group.mean for group in groups], reach)
    for place, value in _spikes(groups):
        places[place], levels[place] = index_of(series, value, bounds[place], bounds[place + 1]), value
    steps = map(series.steps.__getitem__, places)
    return TrendLine(Series.of(steps, levels), any(group.nonfinite for group in groups))


def _summaries(series: Series, bounds: Sequence[int]) -> list[Summary]:
    """Unpacking a short curve once, and not for each group, makes its trend a fifth faster."""
    if len(series) < LONG and math.isfinite(sum(values := listed(series.values, 0, len(series)))):
        parts = [values[first:last] for first, last in pairwise(bounds)]
        means = [sum(part) / len(part) for part in parts]
        return list(map(Summary, *extremes(parts), means, repeat(0)))
    return [summary_of(series, first, last) for first, last in pairwise(bounds)]


def _averaged(means: Sequence[float], reach: int) -> list[float]:
    """Each with its neighbours, the nearer counting for more, leaving out those that are far from it."""
    triples = zip(means, means[1:], means[2:], strict=False)
    edge = _EDGE * _quantile([abs(mean - before / 2 - after / 2) for before, mean, after in triples], 0.9)
    shifts, weights = [0.0] * len(means), [reach + 1] * len(means)
    for apart in range(1, reach + 1):
        weight = reach + 1 - apart
        for place, (mean, later) in enumerate(zip(means, means[apart:], strict=False)):
            if -edge < (rise := later - mean) < edge:
                shifts[place] += rise * weight
                shifts[place + apart] -= rise * weight
                weights[place] += weight
                weights[place + apart] += weight
    averages = (mean + shift / weight for mean, shift, weight in zip(means, shifts, weights, strict=True))
    # Values near the largest float overflow, and are left as they are.
    return [new if math.isfinite(new) else old for new, old in zip(averages, means, strict=True)]


def _spikes(groups: Sequence[Summary]) -> list[tuple[int, float]]:
    """The groups with a row far beyond the noise, and its value."""
    reaches = [max(high - mean, mean - low) for low, high, mean, _ in groups]
    limit = _SPIKE * _quantile([reach for reach in reaches if reach], 0.75)
    found = []
    for place, reach in enumerate(reaches):
        if reach > limit:
            low, high = groups[place][:2]
            # Of two rows, only the neighbours can show which is the spike.
            usual = _quantile([group.mean for group in groups[max(place - 2, 0) : place + 3]], 0.5)
            found.append((place, high if high - usual >= usual - low else low))
    return found


def _quantile(values: Sequence[float], share: float) -> float:
    finite = sorted(filter(math.isfinite, values))
    return finite[int((len(finite) - 1) * share)] if finite else 0.0
