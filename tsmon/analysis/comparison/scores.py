"""The figure that a run is ranked by, how much of it is noise, and the scores of groups of runs."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from tsmon.analysis.best import extreme, invalid_from
from tsmon.analysis.comparison.axes import SAME_POINT, position
from tsmon.analysis.comparison.result import Group, RankedRun
from tsmon.analysis.comparison.sweep.setup import Setup
from tsmon.analysis.level import level
from tsmon.analysis.statistics import NORMAL_SD, finite, mean, sd
from tsmon.model.run import Axis, Goal, Run
from tsmon.model.series import Series, per_series

NEARLY_ALL = 0.9  # a run that has done this share of the steps counts as having done them all
_NOISE_POINTS = 200
# Another seed moves a score by about this share, which no single curve can show. Both are typical of the
# repeats in real sweeps: reinforcement learning varies far more than supervised training.
_SEED_NOISE, _SEED_NOISE_OF_REWARD = 0.005, 0.08
# Errors that say nothing of the configuration: the node failed, or a file is damaged.
_MISFORTUNES = ("died", "unreadable")


class Rules(NamedTuple):
    """How the runs of one comparison are scored."""

    metric: str
    goal: Goal
    axis: Axis
    by_level: bool
    training: bool
    common: float
    furthest: float  # the point that a run would have reached, had it not died
    axis_name: str = "step"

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
    reached = _reached_index(run, rules, rules.common)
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


def _reached_index(run: Run, rules: Rules, point: float) -> int:
    """The index of the run's last value at or before the point, or -1."""
    steps, limit = run.metrics[rules.metric].steps, point * SAME_POINT
    if rules.axis == "step":
        return bisect_right(steps, limit) - 1
    return bisect_right(steps, limit, key=lambda step: position(run, rules.axis, step)) - 1


def value_at(run: Run, rules: Rules, point: float) -> float | None:
    """Where the run stood at a point: its level, or its last evaluation."""
    series, index = run.metrics[rules.metric], _reached_index(run, rules, point)
    if index < 0:
        return None
    value = level(series, series.steps[index]) if rules.by_level else series.values[index]
    return value if value is not None and math.isfinite(value) else None


def score_noise(run: Run, score: float, rules: Rules) -> float:
    """The standard error of a single run's score, as far as its own curve tells."""
    series = run.metrics[rules.metric]
    stop = max(_reached_index(run, rules, rules.common), 0) + 1 if rules.training else len(series)
    noise = level_noise(series, stop) if rules.by_level else row_noise(series, stop)
    # A share such as an accuracy varies less as it nears 1.
    size = 2 * math.sqrt(score * (1 - score)) if rules.goal == "max" and 0 < score < 1 else abs(score)
    is_reward = run.framework.metrics.is_reward(rules.metric)
    return math.hypot(noise, size * (_SEED_NOISE_OF_REWARD if is_reward else _SEED_NOISE))


@per_series
def row_noise(series: Series, stop: int) -> float:
    """The standard deviation of a row about the trend, in the later half of the rows before `stop`."""
    values = finite(series.values[max(stop // 2 - 1, stop - _NOISE_POINTS, 0) : stop])
    # From each value's distance to the middle of its neighbours, which a steady trend leaves alone.
    changes = [after - before for before, after in pairwise(values)]
    bends = sorted(abs(after - before) / 2 for before, after in pairwise(changes))
    if not bends:
        return 0.0
    # With most rows alike, as a reward of 0 or 1 has them, the median is 0, so the mean is used.
    noise = (bends[(len(bends) - 1) // 2] * NORMAL_SD or sum(bends) / len(bends)) / math.sqrt(1.5)
    # A smooth curve also bends, so the noise is taken as no larger than its largest step backwards.
    direction = math.copysign(1, values[-1] - values[0])
    turn = max(-change * direction for change in changes)
    return min(noise, turn if turn > 0 else min(map(abs, changes)) / 2)


def level_noise(series: Series, stop: int) -> float:
    """The standard error of the mean over the last tenth of the rows before `stop`."""
    averaged = stop - bisect_left(series.steps, 0.9 * series.steps[stop - 1], 0, stop)
    return row_noise(series, stop) / math.sqrt(max(min(averaged, stop // 10), 1))


def is_sick(run: Run | RankedRun) -> bool:
    """Whether its training went wrong: it has an error other than having been killed, or is not learning."""
    return any(
        finding.kind == "not_learning" or (finding.severity == "error" and finding.kind not in _MISFORTUNES)
        for finding in run.findings
    )


def best_first(entries: Sequence[RankedRun], sign: int) -> list[RankedRun]:
    return sorted(entries, key=lambda entry: math.inf if entry.score is None else entry.score * sign)


def make_groups(
    setup: Setup, group_by: Sequence[str] | None, entries: Sequence[RankedRun], sign: int, by_best: bool
) -> list[Group]:
    """The best first. `entries` are in the setup's order."""
    known: dict[str, tuple[list[RankedRun], Group]] = setup.memo.setdefault(("groups", sign, by_best), {})
    groups = []
    for name, indices in setup.grouping(group_by).items():
        members = [entries[index] for index in indices]
        if name not in known or known[name][0] != members:
            known[name] = members, group_of(name, best_first(members, sign), by_best)
        groups.append(known[name][1])
    return sorted(groups, key=lambda group: math.inf if group.mean is None else group.mean * sign)


def group_of(name: str, members: Sequence[RankedRun], by_best: bool = False) -> Group:
    scores = tuple(entry.score for entry in counted(members, by_best) if entry.score is not None)
    sick = sum(entry.score is None or is_sick(entry) for entry in members)
    return Group(name, tuple(members), scores, mean(scores) if scores else None, sd(scores), sick)


def counted(members: Sequence[RankedRun], by_best: bool) -> Sequence[RankedRun]:
    """Those whose scores stand for their configuration.

    A run that was killed early would drag the mean down by no fault of the configuration. It counts only
    if it was sick, or had passed the step at which its repeats had their best.
    """
    whole = [entry for entry in members if entry.cut_short is None]
    if len(whole) in (0, len(members)):
        return members
    peaks = sorted(entry.best_step for entry in whole if entry.best_step is not None)
    enough = peaks[len(peaks) // 2] if by_best and peaks else math.inf
    return [one for one in members if one.cut_short is None or one.cut_short >= enough or is_sick(one)]
