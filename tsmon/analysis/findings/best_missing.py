"""The finding `best_missing`: the run has checkpoints, but none of its best step."""

from __future__ import annotations

from tsmon.analysis.best import goes_by_level, wrong_direction
from tsmon.analysis.findings.curve import directory_name, step_text
from tsmon.model.run import Finding, Run
from tsmon.text import figure


def best_missing(run: Run) -> Finding | None:
    best = run.best
    if not best or best.step is None or best.checkpoint or not run.checkpoints or wrong_direction(best):
        return None
    if goes_by_level(run, best.metric):
        return None  # a level belongs to a stretch of steps, so no one step is missing
    if run.state == "running" and best.step > run.checkpoints[-1].step:
        return None  # a step is evaluated before it is saved
    step = step_text(run, best.step)
    lacking = "whole weights" if best.step in run.weightless else "checkpoint"
    message = f"the best {best.metric}, {figure(best.value)} at step {step}, has no {lacking} on disk"
    if best.on_disk:
        value, _, path = best.on_disk
        message += f"; the best that has is {directory_name(path)}, with {figure(value)}"
    return Finding("best_missing", "note", best.metric, best.step, f"{message}.")
