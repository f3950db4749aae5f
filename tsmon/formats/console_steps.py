"""Steps for printed rows that did not arrive together with a drawing of the bar.

To print a row, tqdm wipes the bar, writes to stdout and draws the bar again at the current step.
When stdout is buffered only the wipe and the drawing show up at the time. That leaves a *mark*
with the exact step, and the row follows much later. Other writes leave marks too, so rows are
checked against them by their epoch, which grows in proportion to the step.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from tsmon.formats.console_scan import Frame

_MAX_MARKS = 100_000  # rows that fit the 4 MB buffer which Python gives a file on Lustre, twice over


class Logged(NamedTuple):
    """A printed row."""

    values: dict[str, float]
    epoch: float
    blur: float  # how far rounding may have moved the epoch
    adjoining: bool  # no other text lies between it and the row or bar before it

    @property
    def is_training(self) -> bool:
        return "loss" in self.values

    @property
    def is_summary(self) -> bool:
        return "train_loss" in self.values or "train_samples_per_second" in self.values


class Place(NamedTuple):
    step: int | None
    elapsed: float | None = None
    approximate: bool = False


class _Anchor(NamedTuple):
    step: int
    epoch: float
    blur: float


def epoch_blur(epoch: float, quoted: bool) -> float:
    """transformers 5 prints four significant digits; 4 prints two decimals, or all of them."""
    if quoted and epoch > 0:
        return 0.5 * 10.0 ** (math.floor(math.log10(epoch)) - 3)
    return 0.005 if round(epoch, 2) == epoch else 1e-8


class Steps:
    """What one leg of training has shown about its steps."""

    def __init__(self, steps_per_epoch: int | None = None) -> None:
        self.marks: deque[Frame] = deque(maxlen=_MAX_MARKS)
        self.last: Logged | None = None
        self.last_place = Place(None)
        self._anchor = _Anchor(steps_per_epoch, 1.0, 0.0) if steps_per_epoch else None
        self._training_step: int | None = None
        self._interval: int | None = None

    @property
    def knows_epochs(self) -> bool:
        return self._anchor is not None

    def note(self, row: Logged, place: Place) -> None:
        self.last, self.last_place = row, place
        if place.step is None:
            return
        if place.step and not place.approximate and row.epoch > 2 * row.blur:
            self._anchor = _Anchor(place.step, row.epoch, row.blur)
        if row.is_training:
            if self._training_step is not None and place.step > self._training_step and not place.approximate:
                self._interval = place.step - self._training_step
            self._training_step = place.step

    def fits(self, row: Logged, step: int) -> bool:
        """Whether nothing speaks against this step."""
        low, high = self._window(row, loose=True)
        return low <= step <= high

    def expects(self, row: Logged, step: int) -> bool:
        """Whether this is the very step at which the next training row is due."""
        return row.is_training and step == self._due() and self.fits(row, step)

    def place(self, row: Logged, bar: Frame | None) -> Place:
        return self._by_marks(row) or self._by_epoch(row, bar)

    def learn(self, rows: Sequence[Logged], bar: Frame) -> bool:
        """Relate epochs to steps from a leg's first batch of rows. True if that is beyond doubt."""
        marks = list(self.marks)
        spare = len(marks) - len(rows)
        if spare >= 0 and _proportional(rows, marks):
            return not spare or (len(rows) > 1 and all(row.adjoining for row in rows[1:]))
        if spare > 0 and _proportional(rows, marks[spare:]):
            self.marks = deque(marks[spare:], maxlen=_MAX_MARKS)
            return False
        training = [row for row in rows if row.is_training]
        if training:
            # The bar has passed the last row by less than one interval.
            first, last = training[0], training[-1]
            span = last.epoch - first.epoch
            count = round(last.epoch / span * (len(training) - 1)) if span > 20 * last.blur else len(training)
            self._interval = max(bar.step // count, 1)
            self._training_step = self._training_step or max(count - len(training), 0) * self._interval
            if last.epoch > 2 * last.blur:
                self._anchor = _Anchor(count * self._interval, last.epoch, last.blur)
        return False

    def _due(self) -> int | None:
        if self._training_step is None or self._interval is None:
            return None
        return self._training_step + self._interval

    def _window(self, row: Logged, loose: bool) -> tuple[float, float]:
        """The steps that the row's epoch allows."""
        if not self._anchor:
            return 0, math.inf
        step, epoch, blur = self._anchor
        expected = row.epoch * step / epoch
        error = (row.blur * step + expected * blur) / (epoch - blur) + 0.5
        if loose:  # with gradient accumulation, an epoch's last step is a short one
            error += 1 + abs(row.epoch - epoch)
        return expected - error, expected + error

    def _by_marks(self, row: Logged) -> Place | None:
        """The oldest mark that the epoch allows. Those before it were left by other writes."""
        marks = self.marks
        loosest = self._window(row, loose=True)
        while marks and marks[0].step < loosest[0] and marks[-1].step >= loosest[0]:
            marks.popleft()
        for low, high in (self._window(row, loose=False), loosest):
            for index, mark in enumerate(marks):
                if mark.step > high:
                    break
                if mark.step >= low:
                    for _ in range(index + 1):
                        marks.popleft()
                    rivals = index > 0 and bool(marks) and mark.step < marks[0].step <= high
                    return Place(mark.step, mark.elapsed, rivals)
        if marks and marks[-1].step < loosest[0]:  # the epoch leapt, as when a streamed dataset runs out
            mark = marks.popleft()
            self._anchor = None
            return Place(mark.step, mark.elapsed, approximate=True)
        return None

    def _by_epoch(self, row: Logged, bar: Frame | None) -> Place:
        previous, due = self.last_place.step, self._due()
        same_epoch = self.last is not None and abs(row.epoch - self.last.epoch) <= row.blur + self.last.blur
        low, high = self._window(row, loose=False)
        if bar and row.is_summary:
            return Place(bar.step, bar.elapsed)
        if previous is not None and same_epoch and (bar.step == previous if bar else not row.is_training):
            return self.last_place._replace(approximate=True)
        if row.is_training and due is not None and self.fits(row, due):
            step = due
        elif bar and low <= bar.step <= high:
            step = bar.step
        elif high < 2**63 and (bar or high - low < 3):  # else the history will do better
            step = round((low + high) / 2)
        else:
            return Place(None)
        return Place(max(min(step, bar.total) if bar else step, previous or 0), approximate=True)


def _proportional(rows: Sequence[Logged], marks: Sequence[Frame]) -> bool:
    """Whether one number of steps per epoch puts each row on its mark, give or take a step."""
    low, high = 0.0, math.inf
    for row, mark in zip(rows, marks, strict=False):
        slack = 1 + row.epoch
        low = max(low, (mark.step - slack) / (row.epoch + row.blur))
        if row.epoch > row.blur:
            high = min(high, (mark.step + slack) / (row.epoch - row.blur))
    return low <= high
