"""What the rules could judge in a run, so that having no findings does not claim too much."""

from __future__ import annotations

from typing import NamedTuple

from tsmon.analysis.findings.curve import LOSS
from tsmon.analysis.findings.progress import ENOUGH_ROWS, can_tell_flat
from tsmon.analysis.metrics import CLIPPED, DIVERGENCES, ENTROPIES, LENGTHS, is_evaluation_loss, reward_metric
from tsmon.model.run import Run
from tsmon.text import count

_POLICY_SIGNS = {"length": (*LENGTHS, CLIPPED), "entropy": ENTROPIES, "KL": DIVERGENCES}


class Coverage(NamedTuple):
    judged: bool  # whether having no findings deserves a tick
    sentence: str


def coverage(run: Run) -> Coverage:
    """For a run with no findings: what was checked, or why little could be."""
    lead = reward_metric(run.metrics) or LOSS
    if lead not in run.metrics:
        why = "it logs no training loss or reward" if run.metrics else "it has logged no rows"
        return Coverage(False, f"not judged: {why}")
    rows = len(run.metrics[lead])
    if rows < ENOUGH_ROWS:
        return Coverage(False, f"too short to judge: {count(rows, 'row')} of {lead}")
    if lead == LOSS:
        checked = ["NaN", "spikes", "divergence"]
        checked += ["overfitting"] * any(map(is_evaluation_loss, run.metrics))
    else:
        checked = ["NaN", "reward collapse"]
        checked += [
            sign for sign, names in _POLICY_SIGNS.items() if any(name in run.metrics for name in names)
        ]
    if can_tell_flat(run, lead):
        return Coverage(True, f"checked {', '.join(checked)} and progress")
    return Coverage(True, f"checked {', '.join(checked[:-1])} and {checked[-1]}; too early to judge progress")
