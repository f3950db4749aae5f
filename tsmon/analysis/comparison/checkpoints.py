"""Which checkpoint is the best of several runs, and how it relates to their best value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tsmon.analysis.best import best_model, best_point, own_best
from tsmon.analysis.comparison.comparability import why_incomparable
from tsmon.analysis.comparison.sweep.setup import setup_of
from tsmon.model.run import Goal, Run, Saved


class Peak(NamedTuple):
    """A run's best value of a metric, whether or not that step was saved."""

    run: Run
    value: float
    step: int | None


class Choice(NamedTuple):
    peak: Peak  # the best of all the runs
    on_disk: tuple[Run, Saved] | None  # the best whole weights of all the runs
    left_out: tuple[Run, ...]  # those with no usable value
    worse: bool  # the checkpoint's value is worse than the peak's
    tied: bool  # the peak was not saved, but this other checkpoint has the same value
    rivals: tuple[
        Peak, ...
    ] = ()  # better than the checkpoint, and perhaps in a file with no step in its name


def without_a_model(runs: Sequence[Run]) -> list[Run]:
    """Other trainers' runs that have no checkpoint to name, where there are runs that may have one."""
    naming = {
        run.framework.name for run in runs if run.checkpoints or (run.framework.records_end and run.metrics)
    }
    return [
        run
        for run in runs
        if naming and not (run.framework.records_end or run.checkpoints)
        if not (run.unproven_checkpoints and run.framework.name in naming)  # it may hold a better model
    ]


def by_own_metric(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """The runs that have a best, grouped by its metric. Those of different groups cannot be ranked."""
    groups: dict[str, list[Run]] = {}
    for run in runs:
        if run.best:
            groups.setdefault(run.best.metric, []).append(run)
    return groups


def own_goals(metric: str, runs: Sequence[Run]) -> set[Goal]:
    """The directions in which the runs themselves judged this metric."""
    return {run.best.goal for run in runs if run.best and run.best.metric == metric}


def why_no_best(runs: Sequence[Run], metric: str) -> str | None:
    """A sentence that says why no single model of these runs is the best, or None if one is."""
    scored = [run for run in runs if metric in run.metrics]
    if len(scored) > 1 and len({draw.fold for draw in setup_of(scored).draws} - {()}) > 1:
        return "each fold is scored on other data, so none is the best: choose one by PATH or --where"
    return why_incomparable(scored, metric)


def choose_checkpoint(runs: Sequence[Run], metric: str, goal: Goal) -> Choice | None:
    """None if no run has a usable value of the metric."""
    peaks = {run: peak for run in runs if (peak := _peak(run, metric, goal))}
    if not peaks:
        return None
    pick = min if goal == "min" else max
    peak = pick(peaks.values(), key=lambda peak: peak.value)
    left_out = tuple(run for run in runs if run not in peaks)
    saved = {run: found for run in peaks if (found := best_model(run, metric, goal))}
    if not saved:
        return Choice(peak, None, left_out, worse=False, tied=False)
    owner, best = pick(saved.items(), key=lambda pair: pair[1].value)
    peak_is_given = peak.run in saved and saved[peak.run].step == peak.step
    worse = pick(best.value, peak.value) != best.value
    tied = best.value == peak.value and not peak_is_given
    better = (one for one in peaks.values() if pick(best.value, one.value) != best.value)
    rivals = tuple(one for one in better if one.run.unproven_checkpoints)
    return Choice(peak, (owner, best), left_out, worse, tied, rivals)


def _peak(run: Run, metric: str, goal: Goal) -> Peak | None:
    if best := own_best(run, metric, goal):
        return Peak(run, best.value, best.step)
    found = best_point(run, metric, goal)
    return found and Peak(run, *found)
