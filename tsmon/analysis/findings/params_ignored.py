"""The finding `params_ignored`: a resume restored another learning rate than the one asked for.

The Trainer loads the optimiser and its schedule from the checkpoint, with the rate that they were made with.
"""

from __future__ import annotations

import math
import re
from bisect import bisect_left
from collections.abc import Callable

from tsmon.analysis.findings.curve import LEARNING_RATE, finite, median, step_text, thinned
from tsmon.model.params import format_param
from tsmon.model.run import Finding, Run
from tsmon.model.series import Series

SAME = 1.1  # rates within this factor are one: versions differ by a step in the rate that they log
FEWEST_ROWS = 2  # the first step after a resume has the saved rate in any case
LEAST_SHARE = 0.1  # of the peak; nearer to a schedule's ends, one step is a large part of the rate

_DECAYS: dict[str, Callable[[float], float]] = {
    "constant": lambda _: 1,
    "constant_with_warmup": lambda _: 1,
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
}
# Only the first parameter group's rate is logged. These settings may give it one of its own.
_OTHER_RATE = re.compile(r"(?<![a-z])(lr|learning_rate|llrd|layer(wise)?_decay)(?![a-z]|_scheduler)")
_OWN_RATE = re.compile("adafactor|prodigy|dadapt|layerwise|schedule_free")  # optimisers that set their own


def params_ignored(run: Run) -> Finding | None:
    asked, rates = _number(run, LEARNING_RATE), run.metrics.get(LEARNING_RATE)
    if not (rates and asked > 0 and (run.resumes or run.params.get("resume_from_checkpoint"))):
        return None
    resume = _resume_step(run)
    row = len(rates) - FEWEST_ROWS if resume is None else bisect_left(rates.steps, resume)
    if not 0 < row <= len(rates) - FEWEST_ROWS or _has_other_rates(run, asked):
        return None
    before, since = rates.cut(0, row), rates.cut(row, len(rates))
    # Until the new launch saves, the parameters may be the old launch's, and the rate in force a new one.
    began = _peak(run, before) or max(finite(thinned(before.values)), default=0)
    peak = _peak(run, since) or _peak(run, rates)
    if not peak and median(thinned(since.values)) > SAME * asked:  # no schedule goes above its rate
        peak = began
    if not (peak > 0 and began > 0) or _apart(peak, asked) <= max(SAME, _apart(peak, began)):
        return None
    if _apart(began, asked) <= SAME:
        return None
    at = "" if resume is None else f" at step {step_text(run, rates.steps[row])}"
    message = (
        f"{LEARNING_RATE} is set to {format_param(asked)}, but after the resume{at} the logged rate goes on"
        f" along a schedule from about {format_param(float(f'{peak:.2g}'))}; a resume restores the"
        " checkpoint's optimiser and schedule."
    )
    step = None if resume is None else int(rates.steps[row])
    return Finding("params_ignored", "warning", LEARNING_RATE, step, message)


def _number(run: Run, key: str) -> float:
    value = run.params.get(key)
    return value if isinstance(value, int | float) else 0


def _apart(one: float, other: float) -> float:
    return max(one / other, other / one)


def _resume_step(run: Run) -> int | None:
    """The first step of the latest launch, if its log or its arguments tell."""
    named = re.search(r"checkpoint-([0-9]{1,12})[/\\]*$", str(run.params.get("resume_from_checkpoint")))
    return max([*run.resumes, *([int(named[1]) + 1] if named else [])], default=None)


def _has_other_rates(run: Run, asked: float) -> bool:
    others = (_number(run, key) for key in run.params if _OTHER_RATE.search(key) and "min_lr" not in key)
    return any(rate not in (0, asked) for rate in others) or bool(
        _OWN_RATE.search(str(run.params.get("optim")))
    )


def _peak(run: Run, rates: Series) -> float:
    """The rate from which the run's schedule gives these rows; 0 if it is unknown or they do not fit it."""
    decay, total = _DECAYS.get(str(run.params.get("lr_scheduler_type"))), run.max_steps
    if not decay or not total or "deepspeed.scheduler.type" in run.params:
        return 0
    warmup = _number(run, "warmup_steps") or _number(run, "warmup_ratio") * total
    peaks = sorted(
        rate / share
        for step, rate in zip(thinned(rates.steps, 20), thinned(rates.values, 20), strict=True)
        if warmup < step <= total and (share := decay((step - warmup) / (total - warmup))) >= LEAST_SHARE
    )
    return median(peaks) if len(peaks) >= FEWEST_ROWS and peaks[-1] <= SAME * peaks[0] else 0
