"""The steps of rows that were read from a terminal.

A terminal keeps only the last drawing of a bar, so none shows a row's own step. But nothing there waits in
a buffer: the row above a bar is at the last multiple of the logging interval, and those above it are one
interval apart. That holds after a gap and after a resume too, so only the interval is left to find.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tsmon.collect.logs.row_spacing import ROUND_INTERVALS, logs_first_step
from tsmon.formats.printed import Bar, PrintedLaunch, PrintedRow

_TESTED_ROWS = 100  # the last ones, against which each interval is tried
_DRIFT = 0.01  # with gradient accumulation, an epoch's last step is a short one


class SampledSteps(NamedTuple):
    by_row: dict[int, int]
    interval: int
    certain: bool  # no other interval fits as well


class _Sighting(NamedTuple):
    row: PrintedRow
    before: int  # the last step that was drawn before it
    after: int | None  # the first that was drawn after it, unless another regular row came first


def sampled_steps(launch: PrintedLaunch, regular: Sequence[int], guess: int | None) -> SampledSteps | None:
    """`regular`: the indexes of the rows that come at the interval. None if no interval fits the bar."""
    if not launch.bar:
        return None
    every = _with_drawings(launch, launch.bar, regular)
    seen = every[1:] if logs_first_step([one.row for one in every]) else every
    drawn = [one.after // count for count, one in enumerate(seen, 1) if one.after]
    if not drawn:
        return None
    likely = [drawn[0], drawn[-1], guess or 1]
    tested = seen[-_TESTED_ROWS:]
    candidates = {*ROUND_INTERVALS, *(max(each + off, 1) for each in likely for off in (-1, 0, 1))}
    fitting = {each: steps for each in sorted(candidates) if _fit(tested, steps := _steps(tested, each))}
    if not fitting:
        return None

    missing = {each: (steps[-1] - steps[0]) // each + 1 - len(steps) for each, steps in fitting.items()}
    best = [each for each in fitting if missing[each] == min(missing.values())]
    interval = max(
        best, key=lambda each: (each in ROUND_INTERVALS, fitting[each][0] == each, each == guess, each)
    )
    by_row = {index: max(step, 1) for index, step in zip(regular, _steps(every, interval), strict=True)}
    return SampledSteps(by_row, interval, len(best) == 1 and len(seen) > 2)


def next_steps(launch: PrintedLaunch, known: int, last: int, interval: int) -> list[int] | None:
    """The steps of the rows from `known` on, if they simply go on from the step `last` of the row before.

    That is nearly always so, and takes no pass over the earlier rows.
    """
    rows, bar, steps = launch.rows, launch.bar, [last]
    for index in range(known, len(rows)):
        row, step = rows[index], steps[-1]
        if row.has_loss:
            step = (step // interval + 1) * interval
        elif not row.is_evaluation or row.epoch != rows[index - 1].epoch:
            return None
        steps.append(step)
    drawn = bar.first_in.get(len(rows)) if bar else None
    return steps[1:] if drawn is None or 0 <= drawn.step - steps[-1] < interval else None


def _with_drawings(launch: PrintedLaunch, bar: Bar, regular: Sequence[int]) -> list[_Sighting]:
    seen, before, slot = [], 0, 0
    for index, following in zip(regular, [*regular[1:], len(launch.rows)], strict=True):
        before = max([before, *(bar.last_in[at].step for at in range(slot, index + 1) if at in bar.last_in)])
        slot = index + 1
        after = (bar.first_in[at].step for at in range(slot, following + 1) if at in bar.first_in)
        seen.append(_Sighting(launch.rows[index], before, next(after, None)))
    return seen


def _steps(seen: Sequence[_Sighting], interval: int) -> list[int]:
    """Empty if no drawing follows any of the rows."""
    last = max((at for at, one in enumerate(seen) if one.after is not None), default=-1)
    steps: list[int] = []
    for one in reversed(seen[: last + 1]):
        limits = [steps[-1] - interval] if steps else []
        steps.append(min(limits if one.after is None else [*limits, one.after // interval * interval]))
    steps.reverse()
    return steps and steps + [steps[-1] + interval * count for count in range(1, len(seen) - last)]


def _fit(seen: Sequence[_Sighting], steps: Sequence[int]) -> bool:
    """Whether no row lies before the drawing above it, and one length of an epoch suits them all."""
    low, high = 0.0, math.inf
    for (row, before, _), step in zip(seen, steps, strict=False):
        if step < max(before, 1):
            return False
        slack = min(step * _DRIFT, 1.0)
        low = max(low, (step - slack) / (row.epoch + row.rounding))
        if row.epoch > row.rounding:
            high = min(high, (step + slack) / (row.epoch - row.rounding))
    return bool(steps) and low <= high
