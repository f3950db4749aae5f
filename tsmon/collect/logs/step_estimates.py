"""Steps for console rows: from the bar where it shows them, and else estimated from their epochs."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from tsmon.collect.logs.row_spacing import RowSpacing, infer_spacing
from tsmon.collect.logs.row_steps import Estimator, RowStep, redrawn_after
from tsmon.formats.printed import Bar, Frame, PrintedLaunch, PrintedRow

_MOST = 0.8
_INTERVALS = (1000, 500, 200, 100, 50, 25, 20, 10, 5, 1)
_SPARE_MARKS = 2  # of rows that just missed a flush


class Steps(NamedTuple):
    of_rows: list[RowStep]
    numbered: bool = False  # nothing told the steps, so they only count the rows


def epoch_tolerance(epoch: float) -> float:
    """The console prints epochs to two places, or to four digits."""
    return max(0.005, epoch * 5e-4) * 1.001


def shown_steps(launch: PrintedLaunch, start: int) -> list[RowStep] | None:
    """The steps of the rows from `start` on, if each tells its own or was plainly written through the bar."""
    bar, steps = launch.bar, []
    first = redrawn_after(launch, bar, 0)
    # Marks before the first row may be those of rows that a buffer holds back.
    unbuffered = bar and first and next(iter(bar.marks), 0) == first.step > 0
    for index in range(start, len(launch.rows)):
        frame = launch.rows[index].told or (redrawn_after(launch, bar, index) if unbuffered else None)
        if not frame:
            return None
        steps.append(RowStep(frame.step, frame.elapsed))
    return steps


def steps_of(launch: PrintedLaunch, saved: RowSpacing, other_bar: Bar | None = None) -> Steps:
    """A step for every row. `saved` is from the run's history, and `other_bar` from the job's other log."""
    if (shown := shown_steps(launch, 0)) is not None:
        return Steps(shown)
    rows, bar = launch.rows, launch.bar or other_bar
    if launch.dry_at is not None and rows[0].is_summary:
        return Steps([RowStep(launch.dry_at)] * len(rows))
    regular = _regular_rows(rows)
    anchors = _anchors(launch, regular, bar)
    if anchors:
        spacing = _spacing_of_anchors(rows, regular, anchors, saved)
    elif saved.steps_per_epoch and saved.interval:
        spacing = saved
    else:
        spacing = infer_spacing(launch, regular, bar)
    placed = Estimator(launch, bar, spacing, anchors).place(regular)
    if not anchors and (by_bar := _despite_gaps(launch, regular, placed)):
        return Steps(by_bar)
    return Steps(placed, numbered=not anchors and spacing.interval is None)


def _despite_gaps(
    launch: PrintedLaunch, regular: Sequence[int], placed: Sequence[RowStep]
) -> list[RowStep] | None:
    """Steps for a log that kept only some rows, as W&B's does, if the bar among them belies the estimates."""
    bar, rows = launch.bar, launch.rows
    if not bar:
        return None
    slots = list(bar.first_in)
    spans = {  # the steps drawn before and after each row
        index: (bar.last_in[index].step, bar.first_in[slots[bisect_left(slots, index + 1)]].step)
        for index in regular
        if index in bar.last_in and index < slots[-1]
    }
    agreeing = sum(low - 1 <= placed[index].step <= high + 1 for index, (low, high) in spans.items())
    if len(spans) < max(len(regular) / 4, 3) or agreeing >= _MOST * len(spans) or not rows[max(spans)].epoch:
        return None
    per_epoch = spans[max(spans)][0] / rows[max(spans)].epoch
    off = [
        abs(rows[i].epoch * per_epoch - low) - 2 * rows[i].rounding * per_epoch
        for i, (low, _) in spans.items()
    ]
    if sum(each <= 2 + bar.latest.step / 50 for each in off) < _MOST * len(spans):
        return None  # the rows were buffered, and the bar is far ahead of them
    for interval in _INTERVALS:
        anchors, previous = {}, 0
        for index, (low, high) in spans.items():
            if (step := -(-max(low, previous + 1) // interval) * interval) <= high:
                anchors[index], previous = Frame(step, 0, bar.last_in[index].elapsed), step
        if len(anchors) >= 0.9 * len(spans):
            steps = Estimator(launch, bar, RowSpacing(per_epoch, interval), anchors).place(regular)
            return [each._replace(estimated=True) for each in steps]
    return None


def _regular_rows(rows: Sequence[PrintedRow]) -> list[int]:
    """The rows that come at an interval: those with a loss, or else the commonest kind."""
    if losses := [index for index, row in enumerate(rows) if row.has_loss]:
        return losses
    kinds = [(not row.is_summary, not row.is_evaluation, next(iter(row.values))) for row in rows]
    counts = Counter(kinds)
    commonest = max(counts, key=lambda kind: (kind[:2], counts[kind]))
    return [index for index, kind in enumerate(kinds) if kind == commonest]


def _anchors(launch: PrintedLaunch, regular: Sequence[int], bar: Bar | None) -> dict[int, Frame]:
    """The regular rows whose steps the log shows, by the first way of reading it that holds together."""
    rows = launch.rows
    if told := {index: frame for index in regular if (frame := rows[index].told)}:
        return told
    for reading, is_direct in _readings(launch, regular, bar):
        steps = [frame.step for frame in reading.values()]
        if not steps or len(steps) < _MOST * len(regular) - is_direct or not steps[0]:
            continue
        rising = all(earlier < later for earlier, later in pairwise(steps))
        # One or two rows are in proportion to anything, so the summary must be too.
        end = {rows.index(launch.summary): bar.latest} if launch.summary and bar and len(steps) < 3 else {}
        if rising and (is_direct or (_on_a_grid(steps) and _proportional(rows, {**reading, **end}))):
            return reading
    return {}


def _readings(
    launch: PrintedLaunch, regular: Sequence[int], bar: Bar | None
) -> Iterator[tuple[dict[int, Frame], bool]]:
    """Ways to pair rows with drawings, each with whether it needs no check against the epochs."""
    rows, is_own = launch.rows, bar is launch.bar
    if bar and is_own:
        redrawn = {index: frame for index in regular if (frame := redrawn_after(launch, bar, index))}
        first = next(iter(redrawn.values()), None)
        if first and not first.step and rows[regular[0]].epoch:  # PPO logs before it moves the bar
            yield {index: frame._replace(step=frame.step + 1) for index, frame in redrawn.items()}, True
        yield redrawn, bool(first) and bisect_left(list(bar.marks), first.step if first else 0) <= regular[0]
    yield {index: Frame(step, 0, None) for index in regular if (step := rows[index].step_value)}, False
    if not bar:
        return
    if is_own:
        yield {index: frame for index in regular if (frame := redrawn_after(launch, bar, index))}, False
    # Rows that a buffer held back, or that went to another file, left marks on the bar.
    reach = bar.first_in.get(regular[-1] + 1, bar.latest).step if is_own else bar.latest.step
    for interval, _ in Counter(later - earlier for earlier, later in pairwise([0, *bar.marks])).most_common(
        3
    ):
        marks = [
            frame
            for step, frame in bar.marks.items()
            if step <= reach and (step % interval == 0 or step == 1)
        ]
        for some in (marks, marks[1:]) if 1 in bar.marks else (marks,):
            if len(some) >= len(regular) and (not is_own or len(some) - len(regular) <= _SPARE_MARKS):
                yield dict(zip(regular, some, strict=False)), False
    if is_own:  # a tool has stripped the wipes
        yield {index: bar.last_in[index] for index in regular if index in bar.last_in}, False
        yield {index: bar.first_in[index + 1] for index in regular if index + 1 in bar.first_in}, False


def _usual_gap(steps: Sequence[int]) -> int:
    gaps = Counter(later - earlier for earlier, later in pairwise(steps))
    return max(max(gaps, key=lambda gap: (gaps[gap], steps[-1] % max(gap, 1) == 0)) if gaps else steps[0], 1)


def _on_a_grid(steps: Sequence[int]) -> bool:
    interval = _usual_gap(steps)
    return all(step % interval == 0 or step == 1 for step in steps[:-1] or steps)


def _proportional(rows: Sequence[PrintedRow], frames: Mapping[int, Frame]) -> bool:
    """Whether one number of steps per epoch puts each row on its drawing, give or take short steps."""
    low, high = 0.0, math.inf
    for index, frame in frames.items():
        row = rows[index]
        slack = min(row.epoch + 0.01, 1)
        low = max(low, (frame.step - slack) / (row.epoch + row.rounding))
        if row.epoch > row.rounding:
            high = min(high, (frame.step + slack) / (row.epoch - row.rounding))
    return low <= high


def _spacing_of_anchors(
    rows: Sequence[PrintedRow], regular: Sequence[int], anchors: Mapping[int, Frame], saved: RowSpacing
) -> RowSpacing:
    index = max(anchors)
    row, steps = rows[index], [frame.step for frame in anchors.values()]
    per_epoch = anchors[index].step / row.epoch if row.epoch > 2 * row.rounding else saved.steps_per_epoch
    error = row.rounding / max(row.epoch, row.rounding)
    if len(steps) == 1 and (saved.interval or regular.index(index)):
        return RowSpacing(per_epoch, saved.interval or max(steps[0] // (regular.index(index) + 1), 1), error)
    return RowSpacing(per_epoch, _usual_gap(steps), error)
