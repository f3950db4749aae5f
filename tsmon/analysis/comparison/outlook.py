"""What to expect of the runs that still train: where they may end, and which can be stopped."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import compress, pairwise
from typing import NamedTuple

from tsmon.analysis.best import extreme
from tsmon.analysis.comparison.result import Comparison, Forecast, RankedRun
from tsmon.analysis.comparison.scores import Rules, is_sick, level_noise, row_noise
from tsmon.analysis.comparison.sweep.setup import Grouping
from tsmon.analysis.level import is_batch_metric
from tsmon.analysis.metrics import is_evaluation, is_loss, is_policy_loss, is_score
from tsmon.analysis.statistics import fit_line
from tsmon.model.run import Goal, Run, RunMap
from tsmon.model.series import Series, per_series
from tsmon.text import count, duration

# The margin by which even its best case must miss, as a share of the leader's score. It covers the late
# drop of a run whose high learning rate has yet to decay.
_MARGIN = 0.15
_LEAST_ROOM = 0.3  # for an accuracy, the margin is a share of what is left to 1, but of no less than this
_EARLIEST = 0.2  # of the planned steps. Before it, warm-up decides more than the configuration does
_STRETCHES = 10  # a curve is reduced to the means of this many
_MOST_AVERAGED = 256  # rows of a stretch
_FEWEST_POINTS = 3
_RECENT = 0.4  # of the steps so far: the slope is fitted from here on
_SHRINK = 0.5  # only this share of the slope is carried forward, as curves flatten
_LUCK = 3  # times its noise is added to a run's best case
_WIDEST = 0.5  # a range wider than this share of the value is not given


class Widths(NamedTuple):
    """Half the range, as a logarithm, is the sum of three terms with these weights."""

    change: float  # the change that is forecast
    noise: float  # the curve's noise
    distance: float  # the logarithm of the planned steps over the steps so far


# Chosen by `python -m bench.sweeps.forecast --tune DIRECTORY`.
WIDTHS = Widths(change=0.5, noise=1.0, distance=0.17)


class _Outline(NamedTuple):
    """A curve so far, as the means of up to ten equal stretches of its steps."""

    steps: list[float]
    values: list[float]
    noise: float  # the standard error of the last value


class _Prospects(NamedTuple):
    """What one run's own curve tells. Values are times the sign, so lower is better."""

    hope: float  # its best case; minus infinity when it is too early to say
    assured: float  # what it has already achieved, with its noise against it
    sick: bool


def with_outlook(run: Run, entry: RankedRun, rules: Rules) -> tuple[RankedRun, RankedRun]:
    """Two versions of the entry, not behind and behind, so that both can be cached with the run."""
    if run.state != "running":
        return entry, entry
    series, planned, span = run.metrics[rules.metric], run.max_steps, None
    if planned and not is_sick(run) and _measures_progress(run, rules.metric):
        span = final_range(series, rules.metric, rules.goal, planned)
    low, high = span or (None, None)
    left = max(planned - run.step, 0) if planned and run.step is not None else None
    keeping_up, lost = (Forecast(low, high, flag, left, run.eta_seconds) for flag in (False, True))
    return entry._replace(outlook=keeping_up), entry._replace(outlook=lost)


def hopeless(runs: Sequence[Run], repeats: Grouping, metric: str, goal: Goal) -> set[int]:
    """The indices of the runs whose best case is clearly worse than what another has achieved."""
    if not _measures_progress(runs[0], metric):
        return set()
    hopes, assured, sick = zip(*_prospects_of(runs, metric, goal), strict=True)
    groups = list(repeats.values()) or [[index] for index in range(len(runs))]
    # A configuration has achieved what its median seed has, so that one lucky seed sets no target.
    target = min(sorted(map(assured.__getitem__, group))[len(group) // 2] for group in groups)
    size = min(-target, max(1 + target, _LEAST_ROOM)) if goal == "max" and -1 <= target < 0 else abs(target)
    limit = target + _MARGIN * size
    # Repeats are stopped together, as dropping the unlucky ones would flatter their mean. A sick run may
    # go alone, since it stays in the mean.
    lost = [group for group in groups if min(map(hopes.__getitem__, group)) > limit]
    return {index for index in compress(range(len(runs)), sick) if hopes[index] > limit}.union(*lost)


def _measures_progress(run: Run, metric: str) -> bool:
    return is_score(metric) and not is_policy_loss(run, metric)


def _prospects(run: Run, metric: str, goal: Goal) -> _Prospects:
    series, sign, planned = run.metrics[metric], 1 if goal == "min" else -1, run.max_steps
    by_level, sick = is_batch_metric(metric), is_sick(run)
    best = None if by_level else extreme(series, goal)
    outline = _outline_of(series, metric)
    broken = any(one.kind in ("nonfinite", "collapsed") and one.severity == "error" for one in run.findings)
    # A run is scored by its best evaluation whatever follows, but its level may get worse again.
    kept = math.inf if best is None else best[0] * sign
    if not by_level:
        assured = kept
    elif outline and not sick:
        assured = max(value * sign for value in outline.values[-2:]) + 2 * outline.noise
    else:
        assured = math.inf

    hope = -math.inf
    if run.state == "stale":
        hope = math.inf  # its repeats are judged without it
    elif run.state != "running":
        hope = outline.values[-1] * sign if by_level and outline else kept
    elif broken and not (math.isfinite(series.values[-1]) and series.values[-1]):
        hope = kept
    elif outline and planned and series.steps[-1] >= _EARLIEST * planned and not _is_warming_up(run):
        hope = min(kept, _best_case(outline, sign, planned))
    return _Prospects(hope, assured, sick)


_prospects_of = RunMap(_prospects)


def _is_warming_up(run: Run) -> bool:
    rates = run.curve(run.roles.lr)
    return len(rates) > 1 and rates.values[-1] > rates.values[-2]


def behind(comparison: Comparison) -> list[RankedRun]:
    return [entry for entry in comparison.ranking if entry.outlook and entry.outlook.behind]


def stop_advice(comparison: Comparison) -> str:
    """A sentence about the runs that are behind; empty if there are none."""
    found = [entry.outlook for entry in behind(comparison) if entry.outlook]
    if not found:
        return ""
    are, them = ("is", "it") if len(found) == 1 else ("are", "them")
    advice = f"{count(len(found), 'run')} {are} very unlikely to catch up"
    times = [one.seconds_left for one in found if one.seconds_left is not None]
    steps = sum(one.steps_left or 0 for one in found)
    if len(times) == len(found):
        return f"{advice}; stopping {them} saves {duration(sum(times))}"
    return f"{advice}; stopping {them} saves {count(steps, 'step')}" if steps else advice


def _outline_of(series: Series, metric: str) -> _Outline | None:
    """None for a curve that is too short, or is not finite of late."""
    return _outline(series, is_batch_metric(metric))


@per_series
def _outline(series: Series, by_level: bool) -> _Outline | None:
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
    return _Outline(steps, values, (level_noise if by_level else row_noise)(series, count))


@per_series
def final_range(
    series: Series, metric: str, goal: Goal, max_steps: int, widths: Widths = WIDTHS
) -> tuple[float, float] | None:
    """Where the last evaluation, or the final level, is likely to lie. None if that is too wide to help.

    Only a loss is forecast, or an evaluation between 0 and 1 by its distance from 1.
    """
    is_share = goal == "max" and is_evaluation(metric)
    if not (is_share or (goal == "min" and is_loss(metric))) or series.steps[-1] < _EARLIEST * max_steps:
        return None
    outline = _outline_of(series, metric)
    if outline is None or (is_share and min(outline.values) < 0):
        return None
    errors = [1 - value for value in outline.values] if is_share else outline.values
    if min(errors) <= 0:
        return None
    start = min(bisect_right(outline.steps, _RECENT * outline.steps[-1]), len(errors) - _FEWEST_POINTS)
    xs, ys = [math.log(step) for step in outline.steps[start:]], [math.log(error) for error in errors[start:]]
    slope, scatter = fit_line(xs, ys)
    distance = max(math.log(max_steps) - xs[-1], 0.0)
    change = _SHRINK * slope * distance
    noise = max(scatter, outline.noise / errors[-1])
    half = widths.change * abs(change) + widths.noise * noise + widths.distance * distance
    if 2 * half > _WIDEST:
        return None
    low, high = (errors[-1] * math.exp(change + side * half) for side in (-1, 1))
    return (max(1 - high, 0.0), 1 - low) if is_share else (low, high)


def _best_case(outline: _Outline, sign: int, max_steps: int) -> float:
    """The best that a run could plausibly reach, times `sign`.

    It is allowed to return to its best level of the later half of its steps, and from there to improve
    until the end at its fastest recent pace. Real curves flatten, so this flatters nearly all of them.
    """
    start = min(bisect_right(outline.steps, outline.steps[-1] / 2), len(outline.steps) - 2)
    steps, values = outline.steps[start:], [value * sign for value in outline.values[start:]]
    by_ratio = sign > 0 and min(values) > 0  # a loss falls by shares, and stays above 0
    heights = list(map(math.log, values)) if by_ratio else values
    earlier = zip(steps[:-1], heights, strict=False)
    pace = max(0.0, *((height - heights[-1]) / (steps[-1] - step) for step, height in earlier))
    reach = min(heights) - pace * max(max_steps - steps[-1], 0)
    return (math.exp(reach) if by_ratio else reach) - _LUCK * outline.noise
