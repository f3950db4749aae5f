"""Which point of a run is best, and which model on disk comes closest."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tsmon.analysis.level import is_batch_metric, is_noisy
from tsmon.analysis.metrics import (
    goal_of,
    is_constant,
    is_evaluation,
    is_loss,
    is_policy_loss,
    is_score,
    is_timing,
    likeliest_score,
)
from tsmon.analysis.severity import errors
from tsmon.analysis.statistics import finite, mean_within
from tsmon.model.run import Best, Checkpoint, Goal, Run, Saved
from tsmon.model.series import Series, per_series

_ROUNDING = 1e-8  # ms-swift writes `best_metric` to eight places
_FEWEST_AVERAGED = 3  # rows, in a run whose tenth has fewer
_MOST_AVERAGED = 1024  # a longer stretch is sampled evenly


@per_series
def extreme(series: Series, goal: Goal) -> tuple[float, int] | None:
    """The best finite value and its step; of equal ones the earliest, as in the Trainer."""
    values = list(series.values)
    value = (min if goal == "min" else max)(finite(values), default=None)
    return None if value is None else (value, int(series.steps[values.index(value)]))


def goes_by_level(run: Run, metric: str) -> bool:
    """Whether the metric's best row would only be its luckiest batch, so that means are compared instead."""
    series = run.metrics.get(metric)
    if not series or not is_batch_metric(metric):
        return False
    return metric == run.roles.reward or is_noisy(series)


def best_point(run: Run, metric: str, goal: Goal) -> tuple[float, int] | None:
    """The best valid value and its step. Where the metric goes by its level, that is the best level."""
    series = run.curve(metric).before(invalid_from(run, metric))
    if not series or not goes_by_level(run, metric):
        return extreme(series, goal)
    # Levels are taken only every 2**n rows, so that a live run does not get a new best with every row.
    rows = _stretch_rows(series)
    stride, first = 1 << (rows.bit_length() - 1), series.steps[rows - 1]
    steps = {int(step) for step in series.steps[stride - 1 :: stride]}
    steps.update(step for step, _ in run.checkpoints)
    if run.max_steps and (run.step or 0) >= run.max_steps:
        steps.add(int(series.steps[-1]))
    levels = [(_mean_up_to(series, step), step) for step in sorted(steps) if step >= first]
    usable = [(value, step) for value, step in levels if value is not None]
    return (min if goal == "min" else max)(usable, key=lambda point: point[0], default=None)


def _stretch_rows(series: Series) -> int:
    return max(-(-len(series) // 10), min(len(series) // 3, _FEWEST_AVERAGED))


def _mean_up_to(series: Series, step: int) -> float | None:
    """The mean of a tenth of all rows, ending at this step. A shorter stretch early on would favour luck."""
    stop, rows = bisect_right(series.steps, step), _stretch_rows(series)
    if not stop or step - series.steps[-1] > series.steps[-1] - series.steps[max(len(series) - 1 - rows, 0)]:
        return None  # the curve does not reach that step
    return mean_within(series.values[max(stop - rows, 0) : stop][:: -(rows // _MOST_AVERAGED | 1)])


def goal_for(metric: str, runs: Iterable[Run]) -> Goal:
    """Which way is good: what the name says, else what the runs themselves used."""
    stated = (run.best.goal for run in runs if run.best and run.best.metric == metric)
    return goal_of(metric) or next(stated, None) or "min"


def wrong_direction(best: Best | None) -> str | None:
    """Why the run's best may be its worst. Unless told, the Trainer maximises an error rate too."""
    if best is None or goal_of(best.metric) in (None, best.goal):
        return None
    way = "higher" if best.goal == "max" else "lower"
    return f"the Trainer took a {way} {best.metric} as better, which contradicts that name"


def score_goal(metric: str, runs: Sequence[Run]) -> Goal | None:
    """Like `goal_for`, but None for a metric that says nothing of quality, such as the learning rate."""
    judged = is_score(metric) or any(run.best and run.best.metric == metric for run in runs)
    return goal_for(metric, runs) if judged else None


def invalid_from(run: Run, metric: str) -> float:
    """The step from which a training metric's values do not count: the Trainer logs a NaN loss as 0.0."""
    steps = (
        error.step
        for error in errors(run)
        if error.kind in ("nonfinite", "collapsed") and not is_evaluation(error.metric or "")
    )
    return math.inf if is_evaluation(metric) else min(filter(None, steps), default=math.inf)


def has_false_zero(run: Run, metric: str) -> bool:
    """Whether the metric's last value is the 0 that the Trainer logs in place of a NaN loss."""
    series = run.metrics.get(metric)
    if metric != run.roles.loss or not series:
        return False
    return series.values[-1] == 0 and invalid_from(run, metric) <= series.steps[-1]


def has_best(run: Run, metric: str) -> bool:
    """Whether one of the metric's points is worth marking as the best."""
    return (
        bool(score_goal(metric, [run]))
        and not is_constant(run.metrics[metric])
        and not is_policy_loss(run, metric)
    )


def own_best(run: Run, metric: str, goal: Goal) -> Best | None:
    """The run's own best if it goes by this metric and goal. It takes precedence over the curve's extreme."""
    return run.best if run.best and (run.best.metric, run.best.goal) == (metric, goal) else None


def best_checkpoint(run: Run, metric: str, goal: Goal) -> Saved | None:
    """The best checkpoint with whole weights; if none that has a score has any, the best without."""
    return _best_of(run.whole_checkpoints, run, metric, goal) or _best_of(run.checkpoints, run, metric, goal)


def best_model(run: Run, metric: str, goal: Goal) -> Saved | None:
    """What to deploy: the best whole weights, in a checkpoint or in the run's own directory."""
    step = _step_of_final_model(run)
    final = [] if step is None else [Checkpoint(step, run.path)]
    return _best_of([*run.whole_checkpoints, *final], run, metric, goal)


def _step_of_final_model(run: Run) -> int | None:
    loads_best, best = run.plan.ends_with_best, run.best
    if not run.has_final_model or loads_best is None:
        return None
    if not loads_best:
        return run.step
    if not best or best.origin != "trainer" or best.step is None:
        return None
    # The Trainer never rotates its best away. If others are left without it, a resume may not have found it.
    if run.checkpoints and all(saved.step != best.step for saved in run.checkpoints):
        return None
    # If the best step was never saved, the Trainer loaded an earlier best, or none.
    every = run.plan.saves.every
    was_saved = every is None or every < 1 or best.step % every == 0
    return best.step if was_saved or best.step == run.step else None


def _best_of(models: Iterable[Checkpoint], run: Run, metric: str, goal: Goal) -> Saved | None:
    """Of those that have a valid, finite value or level at their own step. The first wins a tie."""
    invalid = invalid_from(run, metric)
    series, by_level = run.curve(metric).before(invalid), goes_by_level(run, metric)
    scored = [
        Saved(value, step, path)
        for step, path in models
        if step < invalid
        and (value := _mean_up_to(series, step) if by_level else series.at(step)) is not None
        and math.isfinite(value)
    ]
    # The level of a checkpoint from just after a collapse is still mostly that of the rows before.
    collapse = next((error.step for error in errors(run) if error.kind == "reward_collapse"), None)
    if by_level and collapse is not None:
        scored = [saved for saved in scored if saved.step < collapse] or scored
    return (min if goal == "min" else max)(scored, key=lambda saved: saved.value, default=None)


def find_best(run: Run, recorded: float | None, recorded_step: int | None, saved_step: int) -> Best | None:
    """The Trainer's own best where it has one, else the best level of reward or the lowest validation loss.

    `recorded` is the state file's `best_metric`, and `saved_step` the last step that the file covers.
    """
    metric = _named_metric(run, recorded) or _matching_metric(run.metrics, recorded)
    reward, val_loss = run.roles.reward, run.roles.val_loss
    # The Trainer's default is the validation loss, which says nothing of a policy.
    if reward and (metric is None or is_loss(metric)):
        found = best_point(run, reward, "max")
        return found and located(run, Best(reward, "max", "inferred", *found, None, None))
    if metric is None:
        guess = val_loss or (None if run.framework.records_end else likeliest_score(run))
        is_held_out = guess and (val_loss or is_evaluation(guess) or run.framework.metrics.is_val(guess))
        if run.roles.loss and not is_held_out:
            return None  # a score on the training data
        way = "min" if val_loss else goal_of(guess or "") or "min"
        found = extreme(run.curve(guess), way)
        return located(run, Best(guess, way, "inferred", *found, None, None)) if guess and found else None

    series = run.metrics[metric]
    match = _match(series, recorded, recorded_step)
    stated = run.plan.best_goal if metric == run.plan.best_metric else None
    goal = stated or _evident_goal(series.before(saved_step + 1), match) or goal_of(metric)
    goal = goal or "max"  # the Trainer's default for anything that is not a loss
    # Old Trainers update their best only at saves, so only rows after the last save can replace it.
    later = extreme(series.after(saved_step) if match else series, goal)
    candidates = [found for found in (match, later) if found]
    if not candidates:
        return None
    value, step = (min if goal == "min" else max)(candidates, key=lambda found: found[0])
    return located(run, Best(metric, goal, "trainer", value, step, None, None))


def located(run: Run, best: Best) -> Best:
    """With the places of its weights. A run that was copied without any still has its checkpoints named."""
    if wrong_direction(best):
        return best._replace(checkpoint=None, on_disk=None)
    checkpoints = run.whole_checkpoints
    if checkpoints or run.has_final_model:
        on_disk = best_model(replace(run, best=best), best.metric, best.goal)
    else:
        checkpoints, on_disk = [*run.checkpoints], best_checkpoint(run, best.metric, best.goal)
    places = [*checkpoints, *([Checkpoint(on_disk.step, on_disk.checkpoint)] if on_disk else [])]
    path = next((path for step, path in places if step == best.step), None)
    if run.unproven_checkpoints and on_disk and on_disk.value != best.value:
        on_disk = None  # one of those may be better
    return best._replace(checkpoint=path, on_disk=on_disk)


def _named_metric(run: Run, recorded: float | None) -> str | None:
    """The metric that the arguments name, unless the recorded best clearly belongs to another."""
    name = run.plan.best_metric
    if name is None or name not in run.metrics:
        return None
    if _match(run.metrics[name], recorded) or not _matching_metric(run.metrics, recorded):
        return name
    return None


def _matching_metric(metrics: Mapping[str, Series], recorded: float | None) -> str | None:
    matches = [
        name
        for name, series in metrics.items()
        if is_evaluation(name) and not is_timing(name) and _match(series, recorded)
    ]
    # Several can hold one value (accuracy and micro F1, say): prefer one for which it is the best.
    return max(matches, key=lambda name: _is_peak(name, metrics[name], recorded), default=None)


def _is_peak(name: str, series: Series, recorded: float | None) -> bool:
    return extreme(series, goal_of(name) or "max") == _match(series, recorded)


def _match(series: Series, recorded: float | None, step: int | None = None) -> tuple[float, int] | None:
    """The logged point that the recorded value came from."""
    if recorded is None:
        return None
    points = [
        (value, int(its_step))
        for its_step, value in zip(series.steps, series.values, strict=True)
        if value == recorded or (abs(value - recorded) < _ROUNDING and round(value, 8) == recorded)
    ]
    return min(points, key=lambda point: point[1] != step, default=None)


def _evident_goal(series: Series, match: tuple[float, int] | None) -> Goal | None:
    lowest, highest = extreme(series, "min"), extreme(series, "max")
    if not (match and lowest and highest) or lowest[0] == highest[0]:
        return None
    return "min" if match[0] == lowest[0] else "max" if match[0] == highest[0] else None
