"""The finding `resume_jump`: the loss is clearly higher from a resume on."""

from __future__ import annotations

import math
from bisect import bisect_left

from tsmon.analysis.findings.curve import LOSS, median, noise, step_text
from tsmon.analysis.findings.last_good import checkpoint_clause
from tsmon.model.run import Finding, Run
from tsmon.text import figure

FEWEST_ROWS = 3
# Rows on each side. A fresh optimiser state wears off within the first; a noisy loss needs the second.
WIDTHS = (20, 100)
JUMP = 0.2  # of the level before
DEVIATIONS = 4  # standard errors


def resume_jump(run: Run, before: float) -> Finding | None:
    """The latest such resume up to the step `before`."""
    found = (_jump_at(run, step, rows) for step in reversed(run.resumes) if step < before for rows in WIDTHS)
    return next(filter(None, found), None)


def _jump_at(run: Run, resume: int, rows: int) -> Finding | None:
    loss = run.metrics[LOSS]
    row = bisect_left(loss.steps, resume)
    earlier, later = loss.values[max(row - rows, 0) : row], loss.values[row : row + rows]
    if min(len(earlier), len(later)) < FEWEST_ROWS:
        return None
    # Halves, so that the slope before the resume hides nothing, and so that the jump must last.
    half = max(len(later) // 2, FEWEST_ROWS)
    last_rows = earlier[-max(len(earlier) // 2, FEWEST_ROWS) :]
    was, first, then = median(last_rows), median(later[:half]), median(later[-half:])
    error = noise(earlier) * math.sqrt(1 / len(last_rows) + 1 / half)
    needed = max(JUMP * abs(was), DEVIATIONS * error)
    if not (first - was > needed and min(median(later[:FEWEST_ROWS]), then) - was > needed / 2):
        return None
    step = int(loss.steps[row])
    message = (
        f"loss jumped from about {figure(was)} to {figure(first)} on resuming at step {step_text(run, step)}"
        f" and stayed higher, so check that the weights, optimiser and data were restored"
        f"{checkpoint_clause(run, loss, row)}."
    )
    return Finding("resume_jump", "warning", LOSS, step, message)
