"""Whether a run is running, overdue or over, and how long it has left."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

from tsmon.model.run import Patience, Run
from tsmon.model.series import Series

_MISSED_WRITES = 3
_MIN_STALE_AFTER = 600.0
_DEFAULT_STALE_AFTER = 3600.0  # when the time between writes is not known
_QUIET_WRITES = 2
_MIN_QUIET_AFTER = 60.0
_SAVE_SECONDS = 15.0  # for the least of models, with loading the best one first
_UNKNOWN_SAVE_SECONDS = 60.0  # for a run that has never saved
_SAVE_BYTES_PER_SECOND = 20e6  # a busy file server
_RECENT_EVALUATIONS = 100
_MAX_SECONDS = 1e18  # a longer run time is corrupt
_NEARLY_ALL = 0.98  # a results file gives only a rounded epoch


class EndEvidence(NamedTuple):
    """What the files of the current launch show about the end of training."""

    saved_step: int | None = None  # of its state file
    told_to_stop: bool = False  # by that file, with no row logged since
    summary_step: int | None = None  # of the closing summary, if no training followed it
    results_epoch: float | None = None  # of a results file newer than all else; infinite if it has none


class Rhythm(NamedTuple):
    """The silences that a run's own past explains, in seconds."""

    gap: float | None  # the longest recent time between writes
    quiet_after: float
    stale_after: float
    stale_after_working: float  # the same for a job that is seen to work
    save: float  # the longest that writing the final model should take


def end_state(run: Run, evidence: EndEvidence) -> Literal["finished", "stopped"] | None:
    """How the run ended; None if nothing shows that it has."""
    planned, epoch = run.max_steps, evidence.results_epoch
    if planned and (evidence.saved_step or 0) >= planned:
        return "finished"
    if evidence.summary_step is not None:
        return "stopped" if planned and max(evidence.summary_step, run.step or 0) < planned else "finished"
    if evidence.told_to_stop:
        return "stopped" if planned else "finished"
    if epoch is None or epoch < (run.epoch or 0.0) * _NEARLY_ALL:
        return None
    if planned and run.step and run.epoch and epoch * run.step / run.epoch < planned * _NEARLY_ALL:
        return "stopped"
    return "finished"


def early_stopping_patience(run: Run, saved: Patience, saved_step: int) -> Patience:
    """The patience used by now. The saved counter lags behind a live log, and stays 0 in some versions."""
    best_step = run.best.step if run.best and run.best.origin == "trainer" else None
    since_best = 0
    if run.best and best_step is not None:
        since_best = len(run.metrics[run.best.metric].after(best_step))
    counted = saved.used if (best_step or 0) <= saved_step else 0  # a later best resets the counter
    return Patience(min(max(counted, since_best), saved.limit), saved.limit)


def stop_reason(patience: Patience | None) -> Literal["early_stopping", "unknown"]:
    return "early_stopping" if patience and patience.used >= patience.limit else "unknown"


def stale_after(write_gap: float | None, metrics: Mapping[str, Series]) -> float:
    """The seconds of silence after which a run is overdue, from the longest recent time between writes."""
    if write_gap is None:
        return _DEFAULT_STALE_AFTER
    return max(_MISSED_WRITES * write_gap + _longest_evaluation(metrics), _MIN_STALE_AFTER)


def quiet_after(run: Run, write_gap: float | None, longest_save: float) -> float:
    """The seconds of silence that the run's rhythm no longer explains. Infinite if that cannot be told."""
    if write_gap is None or _may_be_in_first_pause(run):
        return math.inf
    return max(
        _QUIET_WRITES * (write_gap + longest_save + _longest_evaluation(run.metrics)), _MIN_QUIET_AFTER
    )


def save_seconds(run: Run, longest_save: float, checkpoint_bytes: int | None) -> float:
    """How long the final model may take to appear, going by the run's checkpoints."""
    if not run.checkpoints:
        return _UNKNOWN_SAVE_SECONDS
    by_size = (checkpoint_bytes or 0) / _SAVE_BYTES_PER_SECOND
    if run.checkpoints[-1].step in run.weightless:
        return by_size
    return _SAVE_SECONDS + max(2 * longest_save, by_size)


def _may_be_in_first_pause(run: Run) -> bool:
    """Whether its first evaluation or save is due, as nothing tells how long that takes."""
    params, step = run.params, run.step or 0
    evaluated = any(name.startswith("eval_") for name in run.metrics)
    logging = params.get("logging_steps")
    unlogged = logging if isinstance(logging, int | float) and logging > 1 else 1
    for what, done in (("eval", evaluated), ("save", bool(run.checkpoints))):
        strategy, first = params.get(f"{what}_strategy"), params.get(f"{what}_steps")
        if strategy == "epoch" and run.epoch:
            first = step / run.epoch
        elif strategy != "steps" or not isinstance(first, int | float):
            continue
        elif first < 1:
            first *= run.max_steps or 0
        if not done and first - unlogged <= step <= first + 1:
            return True
    return False


def eta_seconds(run: Run, now: float, write_gap: float | None) -> float | None:
    """The time left for a run that is running, unless its log ends in an error."""
    if run.state != "running" or run.ending:
        return None
    if not run.steps_per_second or not run.max_steps or run.step is None:
        return None
    # Training goes on between writes, but more than one usual gap of it cannot be assumed.
    unseen = min(_silence(run, now), write_gap or 0.0)
    return max((run.max_steps - run.step) / run.steps_per_second - unseen, 0.0)


def _silence(run: Run, now: float) -> float:
    return now - (run.updated or now)


def _longest_evaluation(metrics: Mapping[str, Series]) -> float:
    """Summed over the evaluation sets, as they run one after another."""
    return sum(
        max((took for took in series.values[-_RECENT_EVALUATIONS:] if took < _MAX_SECONDS), default=0.0)
        for name, series in metrics.items()
        if name.startswith("eval_") and name.endswith("_runtime")
    )
