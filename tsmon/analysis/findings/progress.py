"""Whether a run is far enough along for a lack of progress to mean something."""

from __future__ import annotations

from tsmon.analysis.findings.curve import LEARNING_RATE, LOSS, has_ended, thinned
from tsmon.model.run import Run
from tsmon.model.series import Series

ENOUGH_ROWS = 10  # two in each fifth
ENOUGH_STEPS = 50  # a shorter run is a trial of the script
ENOUGH_PROGRESS = {"loss": 0.3, "reward": 0.5}  # past any usual slow start, which is longer for a policy
ENOUGH_STEPS_UNPLANNED = 1000  # where `max_steps` is unknown, and at most for a policy
LATE = 2 / 3  # of `max_steps`; a usual schedule has by then spent nine tenths of its learning rate


def can_tell_flat(run: Run, lead: str) -> bool:
    """`lead` names the reward or the training loss."""
    series = run.metrics[lead]
    step = series.steps[-1]
    if len(series) < ENOUGH_ROWS or step - series.steps[0] < ENOUGH_STEPS:
        return False
    if run.state == "finished":
        return True
    share = ENOUGH_PROGRESS["loss" if lead == LOSS else "reward"]
    due = share * run.max_steps if run.max_steps else ENOUGH_STEPS_UNPLANNED
    if lead != LOSS:
        due = min(due, ENOUGH_STEPS_UNPLANNED)
    return step >= due and not is_warming_up(run)


def is_late(run: Run) -> bool:
    """Whether little is left that could change what a few rows say."""
    step = max((series.steps[-1] for series in run.metrics.values()), default=0)
    return has_ended(run) or (bool(run.max_steps) and step >= LATE * (run.max_steps or 0))


def is_warming_up(run: Run) -> bool:
    rate = run.metrics.get(LEARNING_RATE, Series()).values
    return not has_ended(run) and len(rate) > 1 and rate[-1] > rate[-2] and rate[-1] >= max(thinned(rate))
