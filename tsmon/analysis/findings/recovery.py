"""Signs that a high loss is no lasting harm. People cancel jobs on errors, so these hold one back."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right

from tsmon.analysis.statistics import finite, fit_line, median, spread, thinned
from tsmon.model.run import Run
from tsmon.model.series import Series

FEWEST_ROWS = 3  # for a slope and its error
CLEAR = 2.5  # standard errors of the slope, to say that it falls
DOUBT = 1  # and to put an error off; more would leave a noisy divergence a warning for long
DOUBT_SHARE = 1 / 3  # of the run so far; a loss that has been high for longer gets no benefit of the doubt
UNDONE = 0.2  # of the height; a high loss wanders by less
HELD = 0.05  # an evaluation loss on a plateau drifts by a few per cent
AS_HIGH = 0.75  # of the present loss; an evaluation from before it got there proves nothing
_SAMPLE = 128


def is_falling_back(run: Run, curve: Series, onset: int, level: float) -> bool:
    """Whether a curve that left `level` at the row `onset` is clearly on its way back, in a live run."""
    since = _since(run, curve, onset)
    if not since:
        return False
    # The later rows alone: a loss that falls a little from its peak and then stays there is not recovering.
    peak = max(range(len(since)), key=since.values.__getitem__)
    start = max(peak, min(len(since) // 3, len(since) - FEWEST_ROWS))
    undone = since.values[peak] - since.values[-1] > UNDONE * (since.values[peak] - level)
    if not undone or len(since) - start < max(FEWEST_ROWS, len(since) // 3):
        return False
    fall, error = _fall(since.cut(start, len(since)))
    # A line through a long fall still points down when the loss has turned and is rising again.
    latest = since.cut(len(since) - max((len(since) - start) // 3, FEWEST_ROWS), len(since))
    lately, doubt = _fall(latest)
    return fall > max(CLEAR * error, _pace_back(since, level)) and not -lately > CLEAR * doubt


def may_fall_back(run: Run, curve: Series, onset: int, level: float) -> bool:
    """Whether its noise could be hiding that."""
    since = _since(run, curve, onset)
    if not since or since.steps[0] < (1 - DOUBT_SHARE) * since.steps[-1]:
        return False
    fall, error = _fall(since)
    return fall + DOUBT * error > _pace_back(since, level)


def _since(run: Run, curve: Series, onset: int) -> Series:
    """A sample of the rows from `onset` on; none if they cannot show a recovery, or none can come."""
    values = thinned(curve.values[onset:], _SAMPLE)
    if run.has_ended or len(finite(values)) < max(len(values), FEWEST_ROWS):
        return Series()
    return Series.of(thinned(curve.steps[onset:], _SAMPLE), values)


def _fall(rows: Series) -> tuple[float, float]:
    """How far they fall in a step, and the standard error of that."""
    slope, scatter = fit_line(rows.steps, rows.values)
    return -slope, scatter / (spread(rows.steps) or math.nan)


def _pace_back(rows: Series, level: float) -> float:
    """A recovery must take no more steps than the run has so far, or starting again would be quicker."""
    return (rows.values[-1] - level) / (rows.steps[-1] or math.nan)


def evaluation_held(run: Run, loss: Series, onset: int) -> bool:
    """Whether the model is as good as ever on its evaluation data, so that it is the batches that changed."""
    held_out, step = run.curve(run.roles.val_loss), loss.steps[onset]
    row = bisect_left(held_out.steps, step)
    before = finite(held_out.values[:row])
    # An evaluation from long before the rise is poor too, and so is no standard.
    if not before or row == len(held_out) or held_out.steps[row - 1] < step / 2:
        return False
    evaluated = bisect_right(loss.steps, held_out.steps[-1])
    then, now = (median(loss.values[:stop][-FEWEST_ROWS:]) for stop in (evaluated, len(loss)))
    return then >= AS_HIGH * now and held_out.values[-1] <= min(before) + HELD * abs(min(before))
