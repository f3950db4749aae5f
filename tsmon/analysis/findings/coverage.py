"""What can be judged of a run so far, so that neither a finding nor the lack of one claims too much."""

from __future__ import annotations

from itertools import compress
from typing import NamedTuple

from tsmon.analysis.statistics import thinned
from tsmon.model.run import Run
from tsmon.model.series import Series
from tsmon.text import count

ENOUGH_ROWS = 10  # two in each fifth
ENOUGH_STEPS = 50  # a shorter run is a trial of the script
# Shares of the planned steps that are past any usual slow start, which is longer for a policy.
ENOUGH_PROGRESS, ENOUGH_POLICY_PROGRESS = 0.3, 0.5
ENOUGH_STEPS_UNPLANNED = 1000  # where `max_steps` is unknown, and at most for a policy
LATE = 2 / 3  # of `max_steps`; a usual schedule has by then spent nine tenths of its learning rate


class Coverage(NamedTuple):
    judged: bool  # whether having no findings deserves a tick
    sentence: str


def coverage(run: Run) -> Coverage:
    """For a run with no findings: what was checked, or why little could be."""
    roles = run.roles
    if (lead := roles.lead) is None:
        why = "it logs no training loss or reward" if run.metrics else "it has logged no rows"
        why = "no one metric is its loss or reward" if run.metrics and not run.framework.records_end else why
        return Coverage(False, f"not judged: {why}")
    rows = len(run.metrics[lead])
    if rows < ENOUGH_ROWS:
        return Coverage(False, f"too short to judge: {count(rows, 'row')} of {lead}")
    if lead == roles.loss:
        checked = ["NaN", "spikes", "divergence"]
        checked += ["overfitting"] * bool(roles.val_losses)
    else:
        checked = ["NaN", "reward collapse"]
        signs = roles.length or roles.clipped, roles.entropy, roles.kl or roles.completion_kl
        checked += compress(("length", "entropy", "KL"), signs)
    soon = "short" if run.status == "ended" else "early"
    if can_tell_flat(run, lead):
        return Coverage(True, f"checked {', '.join(checked)} and progress")
    return Coverage(
        True, f"checked {', '.join(checked[:-1])} and {checked[-1]}; too {soon} to judge progress"
    )


def steps_covered(series: Series) -> float:
    """A row stands for the steps since the one before, so the first counts too."""
    rows = len(series)
    return (series.steps[-1] - series.steps[0]) * rows / (rows - 1) if rows > 1 else 0


def can_tell_flat(run: Run, lead: str | None) -> bool:
    """`lead` names the reward or the training loss."""
    series = run.curve(lead)
    if len(series) < ENOUGH_ROWS or steps_covered(series) < ENOUGH_STEPS:
        return False
    if run.state == "finished" or (run.step_unit == "epoch" and not run.max_steps):
        return True
    share = ENOUGH_PROGRESS if lead == run.roles.loss else ENOUGH_POLICY_PROGRESS
    due = share * run.max_steps if run.max_steps else ENOUGH_STEPS_UNPLANNED
    if lead != run.roles.loss:
        due = min(due, ENOUGH_STEPS_UNPLANNED)
    return series.steps[-1] >= due and not is_warming_up(run)


def is_late(run: Run) -> bool:
    """Whether little is left that could change what a few rows say."""
    if run.has_ended or not run.max_steps:
        return run.has_ended
    return max((series.steps[-1] for series in run.metrics.values()), default=0) >= LATE * run.max_steps


def is_warming_up(run: Run) -> bool:
    rate = run.curve(run.roles.lr).values
    return not run.has_ended and len(rate) > 1 and rate[-1] > rate[-2] and rate[-1] >= max(thinned(rate))
