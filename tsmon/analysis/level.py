"""Where a curve of single batches stands, since any one of its rows is mostly luck."""

from __future__ import annotations

import math
import re
from bisect import bisect_right
from functools import lru_cache

from tsmon.analysis.metrics import is_evaluation, is_score, is_timing
from tsmon.analysis.statistics import finite, mean_within
from tsmon.model.run import Run
from tsmon.model.series import Series, per_series

_STRETCH = 0.1  # of the steps so far
_MOST_AVERAGED = 4096  # a longer stretch is sampled evenly; its mean is then off by 1/64 of the noise
_FEWEST_NOISY = 24  # points; fewer have no trend to tell from the noise
_SAMPLES = 96  # places at which noise is measured
# A curve is noisy when its jitter passes this share of its height. The more rows are drawn in one column of
# a chart, the less it takes: the limit is the first figure over the root of their number, down to the second.
_NOISY_FEW, _NOISY_MANY = 0.6, 0.025
_SCHEDULED = frozenset(("lr", "epoch", "step", "steps", "episode", "seen", "flos", "total", "num"))


@lru_cache(1024)
def is_batch_metric(name: str) -> bool:
    """Whether each row measures only the batches since the last: not an evaluation, schedule or counter."""
    if is_evaluation(name) or is_timing(name):
        return False
    words = re.findall("[a-z]+", name.lower())
    if "learning" in words and "rate" in words:
        return False
    return is_score(name) or _SCHEDULED.isdisjoint(words)


def is_noisy(series: Series) -> bool:
    """Whether its rows jump about so much that a line through them would hide the trend."""
    count = _rounded(len(series))
    return count >= _FEWEST_NOISY and jitter(series) > max(_NOISY_FEW / math.sqrt(count), _NOISY_MANY)


def jitter(series: Series, count: int | None = None) -> float:
    """How far a row often is from the middle of its neighbours, as a share of the curve's height.

    Of the first `count` rows, or of nearly all.
    """
    return _jitter(series, count or _rounded(len(series)))


def _rounded(count: int) -> int:
    """Down to four binary digits, so that a live curve near a limit does not cross it with each row."""
    unit = 1 << max(count.bit_length() - 4, 0)
    return count // unit * unit


@per_series
def _jitter(series: Series, count: int) -> float:
    values = series.values[:count]
    stride = max(len(values) // _SAMPLES, 1)
    middles = list(values[1::stride])
    triples = zip(values[::stride], middles, values[2::stride], strict=False)
    jumps = sorted(finite([abs(value - before / 2 - after / 2) for before, value, after in triples]))
    if len(jumps) < _FEWEST_NOISY // 2:
        return 0.0
    heights = sorted(finite(middles))
    # Quantiles, so that neither a few spikes nor the first steep fall decide.
    trimmed = len(heights) // 20
    height = heights[-1 - trimmed] - heights[trimmed]
    return jumps[len(jumps) * 3 // 4] / height if height else 0.0


def level(series: Series, until: float | None = None) -> float | None:
    """The mean of the finite values in the last tenth of the steps up to `until`, or to the curve's end.

    None if there is none. A curve that ends before `until` is taken at its own end.
    """
    stop = len(series) if until is None else bisect_right(series.steps, until)
    return _level(series, stop) if stop else None


@per_series
def _level(series: Series, stop: int) -> float | None:
    last = series.steps[stop - 1]
    # A log that begins at a resume has fewer steps than its numbers say.
    begin = series.steps[0] - (series.steps[1] - series.steps[0] if stop > 1 else 0)
    start = min(bisect_right(series.steps, last - (last - max(begin, 0)) * _STRETCH, 0, stop), stop - 1)
    stride = -(-(stop - start) // _MOST_AVERAGED)
    return mean_within(series.values[start:stop][::-stride])


def recent_value(run: Run, metric: str) -> tuple[float | None, bool]:
    """The last value and False; or, where one batch says little, the recent level and True."""
    series = run.metrics.get(metric)
    if not series:
        return None, False
    last = series.values[-1]
    if math.isfinite(last) and is_batch_metric(metric) and is_noisy(series):
        return (recent := level(series)), recent != last
    return last, False
