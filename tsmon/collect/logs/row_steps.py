"""Gives each row of a launch a step, from the rows whose steps are known and the spacing of the rest."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tsmon.collect.logs.row_spacing import LAG, RowSpacing, logs_first_step
from tsmon.formats.printed import Bar, Frame, PrintedLaunch, PrintedRow, total_by_speed

_ROWS_PER_DRAWING = 10  # at most, on average; a buffer lets more out at once


class RowStep(NamedTuple):
    step: int
    elapsed: float | None = None
    estimated: bool = False


def redrawn_after(launch: PrintedLaunch, bar: Bar | None, index: int) -> Frame | None:
    """To print a row, tqdm wipes the bar, writes, and draws the bar again at the row's step."""
    return bar.first_in.get(index + 1) if bar and launch.rows[index].wiped else None


class Estimator:
    """Gives each row that is no anchor the likeliest step that its epoch and its neighbours allow."""

    def __init__(
        self, launch: PrintedLaunch, bar: Bar | None, spacing: RowSpacing, anchors: Mapping[int, Frame]
    ) -> None:
        self._launch = launch
        self._bar = bar
        self._marks = list(bar.marks) if bar else []
        self._per_epoch = spacing.steps_per_epoch
        self._error = spacing.error
        self._interval = spacing.interval or 1
        self._anchors = anchors
        self._summary_at = launch.rows.index(launch.summary) if launch.summary else math.inf
        self._total = (bar.latest.total if bar else launch.total) or math.inf

    def place(self, regular: Sequence[int]) -> list[RowStep]:
        placed = self._place_regular(regular)
        steps: list[RowStep] = []
        for index, row in enumerate(self._launch.rows):
            if index not in placed:
                following = bisect_left(regular, index)
                limit = placed[regular[following]].step - 1 if following < len(regular) else self._total
                placed[index] = self._place_other(index, row, steps[-1] if steps else RowStep(0), limit)
            steps.append(placed[index])
        return steps

    def _place_regular(self, regular: Sequence[int]) -> dict[int, RowStep]:
        rows, interval, anchors = self._launch.rows, self._interval, self._anchors
        first_step = logs_first_step([rows[index] for index in regular])
        floors = self._floors()
        steps: list[int] = []
        for index in regular:
            previous = steps[-1] if steps else 0
            step = 1 if first_step and not steps else (previous // interval + 1) * interval
            low, high = self._window(rows[index])
            low = max(low, floors.get(index, low))
            if index in anchors:
                step = anchors[index].step
            elif not low <= step <= high and not (first_step and not steps):
                multiple = math.ceil(low / interval) * interval
                step = multiple if multiple <= high else round((low + high) / 2 / interval) * interval
            steps.append(step if index in anchors else max(step, previous + 1))
        if self._launch.summary and self._bar and regular[-1] not in anchors:
            last = self._bar.latest.step // interval * interval  # where the last row of all is due
            steps[-1] = (
                last if steps[-1] < last <= self._window(rows[regular[-1]])[1] < math.inf else steps[-1]
            )
        # Missing rows and coarse epochs can push an estimate past the end, or past the next anchor.
        limit = self._total
        for position in reversed(range(len(steps))):
            if regular[position] not in anchors:
                steps[position] = int(max(min(steps[position], limit), position + 1))
            limit = steps[position] - 1
        return {index: self._confirmed(index, step) for index, step in zip(regular, steps, strict=True)}

    def _place_other(self, index: int, row: PrintedRow, previous: RowStep, limit: float) -> RowStep:
        """Evaluations, the summary and the script's own rows, which may fall between the regular ones."""
        launch, bar = self._launch, self._bar
        if row.told:
            return RowStep(row.told.step, row.told.elapsed)
        if row.is_summary and launch.dry_at is not None:  # its epoch and its speed mislead then
            return RowStep(launch.dry_at)
        if index > self._summary_at:
            return previous
        low, high = self._window(row)
        same_epoch = index > 0 and launch.rows[index - 1].epoch == row.epoch
        if same_epoch:
            low = min(low, previous.step)
        if row.is_summary and bar and bar.latest.step >= max(previous.step, low - self._interval):
            return RowStep(bar.latest.step, bar.latest.elapsed)
        limit = max(limit, previous.step)
        low, high = max(low, previous.step), min(high, limit)
        slack = 1 + (high - low) / 2  # the steps per epoch are an estimate too
        for frame in self._beside(index):
            if (
                bar and bar.marks and frame.step and frame.step not in bar.marks
            ):  # printing would have left a mark
                continue
            if same_epoch and not row.wiped and frame.step == previous.step + 1:
                return previous  # the bar has moved on since
            if max(low - slack, previous.step) <= frame.step <= min(high + slack, limit):
                return RowStep(frame.step, frame.elapsed)
        if row.is_summary and self._total <= high + slack and self._total < math.inf:
            return RowStep(int(self._total), None, not launch.total)
        planned, error = total_by_speed(row) if row.is_summary else (None, 0.0)
        if planned and planned * error < high - low and low <= round(planned) <= high:
            return RowStep(round(planned), None, True)
        if low > high:
            return (
                previous._replace(step=int(min(low, limit)), estimated=True)
                if low > previous.step
                else previous
            )
        step = self._likeliest(row, math.ceil(low), math.floor(min(high, low + 1e9)), previous.step)
        return previous if step == previous.step else self._confirmed(index, step)

    def _likeliest(self, row: PrintedRow, low: int, high: int, previous: int) -> int:
        if not self._per_epoch:
            return previous
        by_epoch = min(max(round(row.epoch * self._per_epoch), low), max(high, low))
        marks = self._marks[bisect_left(self._marks, low) : bisect_left(self._marks, high + 1)]
        if marks:
            return min(marks, key=lambda step: abs(step - by_epoch))
        if row.epoch == round(row.epoch) or row.is_summary:
            return previous if abs(by_epoch - previous) < 1 + row.epoch * 0.01 else by_epoch
        for multiple in (500, 100, 50, max(previous, 1), 10, 5):
            if low <= (step := round(by_epoch / multiple) * multiple) <= high:
                return step
        return by_epoch

    def _window(self, row: PrintedRow) -> tuple[float, float]:
        """The steps that the row's epoch allows."""
        if not self._per_epoch:
            return 0, math.inf
        step, error = row.epoch * self._per_epoch, row.rounding * self._per_epoch + 0.5
        error += step * self._error
        return min(step - error, 1e15), min(step + error, 1e15)

    def _floors(self) -> dict[int, int]:
        """The least step of a row, by index, from the drawing before it.

        W&B's capture loses rows, and epochs may be too coarse to show that.
        """
        bar, launch = self._bar, self._launch
        if self._per_epoch or not bar or bar.marks or bar is not launch.bar:
            return {}
        if len(bar.last_in) * _ROWS_PER_DRAWING < len(launch.rows):
            return {}
        return {index: frame.step - LAG * self._interval for index, frame in bar.last_in.items() if index}

    def _beside(self, index: int) -> Iterator[Frame]:
        """The drawings next to a row, the one most likely at its step first."""
        bar = self._bar
        if bar and bar is self._launch.bar:
            yield from filter(
                None,
                (
                    redrawn_after(self._launch, bar, index),
                    bar.last_in.get(index),
                    bar.first_in.get(index + 1),
                ),
            )

    def _confirmed(self, index: int, step: int) -> RowStep:
        """An estimate is exact if the bar shows the same."""
        marked = self._bar.marks.get(step) if self._bar else None
        frames = (self._anchors.get(index), *self._beside(index), marked)
        frame = next((frame for frame in frames if frame and frame.step == step), None)
        return RowStep(step, frame.elapsed) if frame else RowStep(step, None, True)
