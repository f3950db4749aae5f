"""Which metrics to rank or chart when the user names none."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tsmon.analysis.metrics import lead_metric
from tsmon.frameworks.table import DEFAULT
from tsmon.model.run import Run


def default_metric(runs: Sequence[Run]) -> str:
    """The best metric that the runs share, else the reward, else the validation loss, else the loss.

    A metric that at least two runs have logged is preferred.
    """
    own = {run.best.metric for run in runs if run.best}
    roles = [run.roles for run in runs]
    rewards = Counter(one.reward for one in roles)
    # The reward comes first only if most runs have one: two among twenty do not decide for the others.
    usual = [name for name, _ in rewards.most_common(1)]
    val_losses = [name for name, _ in Counter(one.val_loss for one in roles).most_common()]
    choices = [*(own if len(own) == 1 else ()), *usual, *val_losses, *rewards, *(one.loss for one in roles)]
    for needed in (2, 1):
        for name in filter(None, dict.fromkeys(choices)):
            if sum(name in run.metrics for run in runs) >= needed:
                return name
    return next(filter(None, map(lead_metric, runs)), DEFAULT.metrics.candidates("loss")[0])


def default_chart_metrics(runs: Sequence[Run]) -> list[str]:
    """The curve that shows whether training goes well, then the score that the runs are judged by."""
    leads = Counter(filter(None, map(lead_metric, runs)))
    wanted = [*(name for name, _ in leads.most_common(1)), default_metric(runs)]
    return [name for name in wanted if any(name in run.metrics for run in runs)]
