"""The figure that a run is ranked by, and how much of it is noise."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from itertools import pairwise
from typing import NamedTuple

from tsmon.analysis.best import extreme, invalid_from
from tsmon.analysis.comparison.axes import SAME_POINT, position
from tsmon.analysis.comparison.result import RankedRun
from tsmon.analysis.level import level
from tsmon.analysis.statistics import NORMAL_SD
from tsmon.model.run import Axis, Goal, Run
from tsmon.model.series import Series, per_series

NEARLY_ALL = 0.9  # of a budget: what a run does in the rest seldom changes its rank
_NOISE_POINTS = 200
# Another seed moves a score by about this share, which no single curve can show.
_SEED_NOISE = 0.005


class Rules(NamedTuple):
    """How the runs of one comparison are scored."""

    metric: str
    goal: Goal
    axis: Axis
    by_level: bool
    training: bool
    common: float
    furthest: float  # the point that a run would have reached, had it not died

    @property
    def by_best(self) -> bool:
        return not (self.by_level or self.training)

    @property
    def sign(self) -> int:
        """A score times this is better when lower."""
        return 1 if self.goal == "min" else -1


def ranked_run(run: Run, label: str, rules: Rules) -> RankedRun:
    series = run.metrics[rules.metric]
    end = position(run, rules.axis, series.steps[-1])
    invalid = invalid_from(run, rules.metric) if run.findings else math.inf
    valid = series if invalid == math.inf else series.before(invalid)
    best, best_step = extreme(valid, rules.goal) or (None, None)
    reached = reached_index(run, rules)
    short = end * SAME_POINT < rules.common and run.state != "running"
    value, step = None, None
    if reached >= 0 and not short:
        value, step = series.values[reached], int(series.steps[reached])

    at = reached if rules.training else len(series) - 1
    score: float | None
    if not rules.by_level and (short or not rules.training):
        score = best
    elif at < 0 or series.steps[at] >= invalid:
        score = None
    else:
        score = level(series, series.steps[at]) if rules.by_level else series.values[at]
    died_early = run.state == "stale" and end < NEARLY_ALL * rules.furthest
    return RankedRun(
        run.name,
        run.path,
        best,
        best_step,
        series.values[-1],
        value,
        step,
        score if score is not None and math.isfinite(score) else None,
        label,
        tuple(finding for finding in run.findings if finding.severity != "note"),
        (run.step or int(series.steps[-1])) if died_early else None,
    )


def reached_index(run: Run, rules: Rules, point: float | None = None) -> int:
    """Of the run's last value at or before the point, by default the common one; -1 if there is none."""
    steps, limit = run.metrics[rules.metric].steps, (rules.common if point is None else point) * SAME_POINT
    if rules.axis == "step":
        return bisect_right(steps, limit) - 1
    return bisect_right(steps, limit, key=lambda step: position(run, rules.axis, step)) - 1


def value_at(run: Run, rules: Rules, point: float) -> float | None:
    """Where the run stood at a point: its level, or its last evaluation."""
    series, index = run.metrics[rules.metric], reached_index(run, rules, point)
    if index < 0:
        return None
    value = level(series, series.steps[index]) if rules.by_level else series.values[index]
    return value if value is not None and math.isfinite(value) else None


def score_noise(run: Run, score: float, rules: Rules) -> float:
    """The standard error of a single run's score, as far as its own curve tells."""
    series = run.metrics[rules.metric]
    stop = max(reached_index(run, rules), 0) + 1 if rules.training else len(series)
    noise = level_noise(series, stop) if rules.by_level else row_noise(series, stop)
    # A share such as an accuracy varies less as it nears 1.
    size = 2 * math.sqrt(score * (1 - score)) if rules.goal == "max" and 0 < score < 1 else abs(score)
    return math.hypot(noise, _SEED_NOISE * size)


@per_series
def row_noise(series: Series, stop: int) -> float:
    """The standard deviation of a row about the trend, in the later half of the rows before `stop`."""
    values = series.values[max(stop // 2 - 1, stop - _NOISE_POINTS, 0) : stop]
    return _noise(list(filter(math.isfinite, values)))


def _noise(values: list[float]) -> float:
    """From each value's distance to the middle of its neighbours, which a steady trend leaves alone."""
    changes = [after - before for before, after in pairwise(values)]
    bends = sorted(abs(after - before) / 2 for before, after in pairwise(changes))
    if not bends:
        return 0.0
    # With most rows alike, as a reward of 0 or 1 has them, the median says nothing.
    noise = (bends[(len(bends) - 1) // 2] * NORMAL_SD or sum(bends) / len(bends)) / math.sqrt(1.5)
    # A smooth curve bends by its shape. Noise would show as turns against its direction.
    direction = math.copysign(1, values[-1] - values[0])
    turn = max(-change * direction for change in changes)
    return min(noise, turn if turn > 0 else min(map(abs, changes)) / 2)


def level_noise(series: Series, stop: int) -> float:
    """The standard error of the mean over the last tenth of the rows before `stop`."""
    averaged = stop - bisect_left(series.steps, 0.9 * series.steps[stop - 1], 0, stop)
    return row_noise(series, stop) / math.sqrt(max(min(averaged, stop // 10), 1))
