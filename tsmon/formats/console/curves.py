"""Puts the printed lines of one training on one axis, whichever counters they have."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable

from tsmon.formats.console.grammar import BAR, BARE, NOT_STEPS, Count, Line, meaning
from tsmon.formats.recording import Recording
from tsmon.model.framework import StepUnit

_NEARBY = 4  # lines. Further apart, the same epoch again is another attempt at it
_MOST_EPOCHS = 1000
_NEARLY_ALL = 0.75  # of an epoch's steps, the last of which may not be printed


class StartedOver(Exception):
    """The line belongs to a new training."""


class PrintedCurves:
    """The axis is epochs until a line has a step, and rows if the counters cannot tell lines apart."""

    def __init__(self, by_epoch: bool = False) -> None:
        self.recording = Recording("console", "epoch", last_wins=True)
        self.at = 0  # of the last line that was added
        self.counts: Counter[str] = Counter()  # of each metric's points
        self._by_epoch = by_epoch  # steps only show how far an epoch has come
        self._first: int | None = None  # the first point of training
        self._epoch: Count | None = None  # the last that any line named
        self._first_epoch: int | None = None
        self._step: Count | None = None  # the last of training, and the epoch that it was in
        self._step_epoch: int | None = None
        self._steps_have_epochs = False  # on their own lines
        self._epoch_steps: int | None = None  # known if it printed each step of its first epoch
        self._offset: int | None = None  # steps before this epoch, once they are seen to restart with it
        self._starts: dict[int | None, int] = {}  # the same for earlier epochs; or their first rows
        self._epoch_rows: Counter[int] = Counter()  # lines with a step, in each epoch
        self._stepped: set[str] = set()  # metrics that come with a step
        self._latest: dict[str, tuple[int, float]] = {}  # each metric's last point
        self._last = Line()  # of training, and its number in the file
        self._last_number = 0
        self._doubles = False  # it prints every line twice, as a logger with two handlers does
        self._summed_up = False  # a line with no step has followed it

    @property
    def unit(self) -> StepUnit:
        return self.recording.step_unit

    @property
    def total(self) -> int | None:
        epoch, step = self._epoch, self._step
        epochs = epoch.total if epoch else None
        if self.unit != "step" or not step:
            return epochs if self.unit == "epoch" else None
        if not step.total:
            return self._epoch_steps * epochs if self._epoch_steps and epochs else None
        if self._offset is not None:
            return step.total * epochs if epochs else None
        # In its first epoch, `step 10/500` may count either the epoch's steps or all.
        return step.total if not epoch or epochs == 1 or self._step_epoch != self._first_epoch else None

    @property
    def epochs(self) -> int | None:
        return self._epoch.total if self._epoch else None

    @property
    def has_filled_last_epoch(self) -> bool:
        """Whether the last planned epoch has as many rows as those before. The first may be a part."""
        if len(self._epoch_rows) < 2 or self.epochs not in self._epoch_rows:
            return False
        *earlier, last = self._epoch_rows.values()
        return last >= min(earlier[1:] or earlier)

    def anew(self) -> PrintedCurves:
        """For the training that follows, whose heading has been read."""
        curves = PrintedCurves(self._by_epoch)
        curves._epoch = self._epoch
        return curves

    def would_repeat(self, line: Line) -> bool:
        """Whether a line with no step has a metric that training has given already."""
        if self.unit == "epoch":
            return self._repeats(line, _at(line.epoch or self._epoch))
        return not (line.step or line.epoch) and not self._stepped.isdisjoint(line.values)

    def note_heading(self, epoch: Count) -> None:
        known = self._epoch.total if self._epoch else None
        self._epoch = epoch if epoch.total or not known else epoch._replace(total=known)

    def add(self, line: Line, number: int, time: float | None) -> bool:
        """Whether it gave a point. `number` is the line's in the file. Raises StartedOver."""
        trains = not line.is_validation
        if line.step and not trains and not self._is_step_of_training(line.step):
            return False  # one batch of an evaluation
        if line.epoch:
            self.note_heading(line.epoch)
        at = self._place(line, number) if trains else self._place_validation(line)
        if at is None:
            return False
        # Two lines for one step are both points, as with gradient accumulation, unless one is drawn over.
        is_next = bool(line.step) and number - self._last_number <= _NEARBY and line.rank is None
        is_further = is_next and trains and self.unit == "step" and not (line.is_drawn or self._last.is_drawn)
        if trains:
            if self._first is None:
                self._first, self._first_epoch = at, self._epoch.at if self._epoch else None
            if line.step and self._epoch and not line.is_drawn and at > self.at:
                self._epoch_rows[self._epoch.at] += 1
            self._summed_up = not line.step
            self._last, self._last_number = line, number
        self.at = at
        self.put(line, time, replaces=not is_further)
        return True

    def put(self, line: Line, time: float | None = None, replaces: bool = True) -> None:
        """Add its values where the last line was placed."""
        values = {}
        for name, value in line.values.items():
            if line.step:
                self._stepped.add(name)
            name = self._name_in(line, name)
            last = self._latest.get(name)
            if last and last[1] == value and line.is_drawn and meaning(name).is_validation:
                continue  # a bar goes on showing the last evaluation
            self.counts[name] += not last or last[0] != self.at
            self._latest[name], values[name] = (self.at, value), value
        epoch = self._epoch.at if self._epoch and self.unit != "epoch" else None
        self.recording.last_wins = replaces
        self.recording.add(self.at, values, time, epoch)

    def _name_in(self, line: Line, name: str) -> str:
        """The mean of an epoch is often printed under the name that each step has."""
        is_mean = not line.step and name in self._stepped and not self._by_epoch
        return f"epoch {name}" if is_mean and not meaning(name).is_validation else name

    def _is_step_of_training(self, step: Count) -> bool:
        own = self._step
        if step.word in (BAR, BARE) or (step.total and (not own or step.total != own.total)):
            return False
        return step.at >= 0.9 * own.at if own else self._first is None

    def _place_validation(self, line: Line) -> int | None:
        if line.step and self.unit != "row":
            self._use("step", lambda _: 0)
            return line.step.at if self._offset is None else self.at
        at = self._epoch.at if self.unit == "epoch" and self._epoch else self.at
        return None if self._repeats(line, at) and not line.epoch else at

    def _repeats(self, line: Line, at: int) -> bool:
        return any(self._latest.get(self._name_in(line, name), (None,))[0] == at for name in line.values)

    def _place(self, line: Line, number: int) -> int | None:
        step = line.step
        if line.rank is not None and self._last.rank not in (None, line.rank) and self._lags(line):
            return None
        if self._by_epoch:
            return self._place_closing(line)
        if line == self._last and self._is_doubled(line):
            return None
        if step and self.unit == "epoch" and (self._first is None or self.at <= self._first + 1):
            self._use("step" if self._counts_steps(step) else "row", lambda _: 0)
        if self.unit == "step":
            return self._place_step(line, step) if step else self.at
        if self.unit == "epoch" and self._epoch:
            at = self._epoch.at
            if step or self._has_gone_back(at) or not self._repeats(line, at) or line.is_drawn:
                return None if step else at
            if line.values.keys() != self._last.values.keys() or number - self._last_number > _NEARBY:
                return at if line.epoch else None
        return self._place_row(line)

    def _counts_steps(self, first: Count) -> bool:
        """With no word and no epoch beside it, `[1/100]` may as well count epochs."""
        is_unclear = first.word == BARE and not self._epoch and first.at <= 1
        return not ((is_unclear and (first.total or 0) <= _MOST_EPOCHS) or first.word.startswith(NOT_STEPS))

    def _is_doubled(self, line: Line) -> bool:
        """Whether a line that equals the one before is a copy, and not a loss that stayed the same."""
        self._doubles = self._doubles or self.at == self._first
        return self._doubles or bool(line.step)

    def _lags(self, line: Line) -> bool:
        """Whether another rank has printed this step. Of two at one step, the lower rank is kept."""
        own, other = ((_at(each.epoch), _at(each.step)) for each in (line, self._last))
        if own == other:
            return (line.rank or 0) > (self._last.rank or 0) and self._repeats(line, self.at)
        return own < other

    def _has_gone_back(self, at: int) -> bool:
        if self._first is not None and at <= self._first < self.at:
            raise StartedOver
        return at < self.at

    def _place_closing(self, line: Line) -> int | None:
        """A later evaluation prints a line like the one that closes an epoch."""
        at, last = _at(self._epoch), self._last
        self._has_gone_back(at)
        is_other = line.step != last.step or not line.values.keys() >= last.values.keys()
        return None if not self._epoch or (is_other and self._repeats(line, at)) else at

    def _place_row(self, line: Line) -> int | None:
        last, epoch = self._last, self._epoch.at if self._epoch else None
        if self.unit != "row":
            self._use("row", None)
            self._starts = {}
        if epoch is not None and _at(last.epoch) > epoch and line.epoch and line.step and last.step:
            self._has_gone_back(self._starts.get(epoch, 0))
            return self._starts.get(epoch, self.at + 1)
        is_same = line.step and (line.epoch, line.step) == (last.epoch, last.step)
        at = self.at if is_same or (self.at and not self._repeats(line, self.at)) else self.at + 1
        self._starts.setdefault(epoch, at)
        return at

    def _place_step(self, line: Line, step: Count) -> int | None:
        last, epoch, before = self._step, self._epoch.at if self._epoch else None, self._step_epoch
        if last and step.word != last.word:  # a second counter, which may or may not be the same
            return step.at if self._offset is None and step.at >= last.at else self.at
        if last and step.word == BAR:
            # A new bar shows the numbers of the one before, and a shorter one is an evaluation's.
            is_shorter = (step.total or 0) < (last.total or 0) and not (line.epoch and epoch != before)
            is_other = step.total != last.total and self._steps_have_epochs and not line.epoch
            if is_shorter or is_other or not step.at:
                return None
        if last and (step.at < last.at or (epoch != before and (self._offset or step.at == last.at))):
            passes = self._epochs_passed(line, last)
            if passes > 0 and not last.total:
                return self._place_row(line)
            self._restart(passes, last.total or 0, epoch)
        elif last and (self._first, self._first_epoch, before, epoch, step.at) == (1, 1, 1, 2, last.at + 1):
            self._epoch_steps = last.at
        self._step, self._step_epoch, self._steps_have_epochs = step, epoch, bool(line.epoch)
        self._starts.setdefault(epoch, self._offset or 0)
        at = (self._offset or 0) + step.at
        if last and step.at < last.at:
            self._has_gone_back(at)
        return at

    def _epochs_passed(self, line: Line, last: Count) -> int:
        """Since the last step, for a line whose step has restarted. 0 or less for another attempt."""
        epoch, before = self._epoch.at if self._epoch else None, self._step_epoch
        if epoch != before:
            return 1 if epoch is None or before is None else epoch - before
        is_full = last.at >= (last.total or math.inf) * _NEARLY_ALL
        looped = is_full and (last.word == BAR or self._summed_up)
        return int(not line.epoch and (looped or (epoch is None and last.word == "batch")))

    def _restart(self, passes: int, steps: int, epoch: int | None) -> None:
        if passes <= 0:
            if self._offset is not None:
                self._offset = self._starts.get(epoch, 0) if epoch != self._step_epoch else self._offset
            return
        if self._offset is None:  # a log that begins at a later epoch is of a resumed run
            earlier = self._offset = max((self._step_epoch or 0) - 1, 0) * steps
            if earlier:
                self._rebuild(lambda at: at + earlier)
                self._starts = {self._step_epoch: earlier}
        self._offset += passes * steps

    def _use(self, unit: StepUnit, moved: Callable[[int], int] | None) -> None:
        """Change the axis. With no `moved`, the points so far are numbered."""
        if unit != self.unit:
            self.recording.step_unit = unit
            steps = sorted({int(at) for series in self.recording.metrics.values() for at in series.steps})
            rows = {at: row for row, at in enumerate(steps, 1)}
            self._rebuild(moved or (lambda at: rows.get(at, 0)))

    def _rebuild(self, moved: Callable[[int], int]) -> None:
        old, self.recording = self.recording, Recording("console", self.unit, last_wins=True)
        for name, series in old.metrics.items():
            for at, value in zip(series.steps, series.values, strict=True):
                self.recording.add(moved(int(at)), {name: value}, old.times.at(at), old.epochs.at(at))
        self.at, self._first = moved(self.at), None if self._first is None else moved(self._first)
        self._latest = {name: (moved(at), value) for name, (at, value) in self._latest.items()}


def _at(count: Count | None) -> int:
    return count.at if count else 0
