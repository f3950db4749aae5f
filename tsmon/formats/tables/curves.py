"""From the rows of one training to its Recording. The hard part is to tell what counts them."""

from __future__ import annotations

import re
from array import array
from typing import NamedTuple

from tsmon.formats.recording import Recording
from tsmon.formats.tables.names import counters, kind
from tsmon.model.framework import StepUnit

_KEPT_ROWS = 50_000  # by then a counter that starts again with each epoch has done so
_MAX_COUNTERS = 8
_MOST_REPEATS = 4  # of one step. Fewer are a job that died and was started again
_LARGEST_COUNT = 1e12
UNIX_TIMES = 1e9  # from here on, `epoch` is a time
_UNITS: dict[str, StepUnit] = {"step": "step", "tally": "step", "epoch": "epoch"}
_FRACTION = re.compile(r"([0-9]{1,12}) ?/ ?([0-9]{1,12})")


class TableRow(NamedTuple):
    names: tuple[str, ...]
    values: array[float]  # counters among them
    time: float | None = None
    is_evaluation: bool = False  # so its step may count its own batches


def fraction(text: str) -> tuple[float, int] | None:
    """Reads a counter that comes with its total, as in `3/10`."""
    match = _FRACTION.fullmatch(text)
    return (float(match[1]), int(match[2])) if match else None


class TableCurves:
    """Tries each counter as the axis, and goes over the rows again with the next if one fails.

    A `step` may start again with each epoch, an `epoch` may have many rows, and `steps` may be the length
    of an episode. With no counter left, the rows are counted.
    """

    def __init__(self, writer: str, key: str) -> None:
        self._writer, self._key = writer, key
        self._is_lightning = writer == "lightning"  # its `step` is sure, but each metric may have its own
        self._counters = ["step", "epoch"] if self._is_lightning else []
        self._axes = self._counters[:1]
        self._kept: list[TableRow] | None = None if self._is_lightning else []
        self._names: tuple[str, ...] = ()  # of the last row
        self.totals: dict[str, int] = {}  # by counter
        self.recording: Recording
        self.step: float
        self._count: int
        self._uncounted: tuple[str, ...]  # the last row's names, if the axis was not among them
        self._start()

    @property
    def axis(self) -> str:
        return self._axes[0] if self._axes else ""

    def add(self, row: TableRow) -> None:
        fits = True
        if self._kept is not None:
            self._kept.append(row)
            if row.names is not self._names and self._has_new_counter(row):
                self._counters = counters(dict.fromkeys((*self._counters, *row.names)))
                self._axes, fits = self._counters[:_MAX_COUNTERS], False
            self._names = row.names
        if not fits or not self._place(row):
            self._go_over(self._kept or [], skip=fits)
        if self._kept and len(self._kept) >= _KEPT_ROWS:
            self._kept = None
        self.recording.max_steps = self.totals.get(self.axis)

    def _has_new_counter(self, row: TableRow) -> bool:
        return len(self._counters) < _MAX_COUNTERS and not set(counters(row.names)) <= set(self._counters)

    def _go_over(self, rows: list[TableRow], skip: bool) -> None:
        """With the first axis that fits. `skip`: the present one is known not to."""
        del self._axes[:skip]
        self._start()
        while not all(map(self._place, rows)):
            del self._axes[0]
            self._start()

    def follows(self, row: TableRow) -> bool:
        """Whether the row's step is no earlier than the last, as one that is cut off would be."""
        return self.axis not in row.names or row.values[row.names.index(self.axis)] >= self.step

    def amend(self, row: TableRow) -> None:
        """The last row was taken before its end had been written, and this is all of it."""
        if self._kept:
            self._kept[-1] = row
        self.recording.last_wins = True
        self._count, self._lead_step, self._uncounted = self._count - 1, -1.0, ()
        self._place(row)
        self.recording.last_wins = False

    def _start(self) -> None:
        self._epoch = next((name for name in self._counters if kind(name) == "epoch"), "")
        self._outer = self._epoch or next((name for name in self._counters if kind(name) == "round"), "")
        self._uncounted = ()
        self._trainings = self._rows = self._falls = self._doubled = 0
        self._lead = ""  # a metric of the first row, whose steps show what the counter does
        self._begin_training()

    def _begin_training(self) -> None:
        self._trainings += 1
        self._count = self._repeats = 0
        self.step, self._first_step, self._lead_step, self._lead_outer = 0.0, -1.0, -1.0, 0.0
        self.recording = Recording(self._writer, _UNITS.get(kind(self.axis), "row"), key=self._key)
        if self._trainings > 1:
            self.recording.remark = (
                f"The file counts from the start {self._trainings} times; this is the last."
            )
        elif kind(self.axis) == "round":
            self.recording.remark = f"Its rows are numbered by the column {self.axis}."

    def _place(self, row: TableRow) -> bool:
        """False if the row shows that the axis is none."""
        values, axis = dict(zip(row.names, row.values, strict=True)), self.axis
        step, epoch, outer = values.pop(axis, None), values.get(self._epoch), values.get(self._outer)
        for name in self._counters:
            if kind(name) != "tally":
                values.pop(name, None)
        may_fail = self._kept is not None and bool(axis)
        if step is None and may_fail and row.names == self._uncounted:
            return False
        self._uncounted = row.names if step is None else ()
        if not axis:
            step = self._count = self._count + 1
        elif step is None or (row.is_evaluation and step < self.step and outer == self._lead_outer):
            step = self.step
        elif not _is_count(axis, step):
            return not may_fail
        elif not self._is_lightning and not row.is_evaluation:
            self._lead = self._lead or min(values, key=lambda name: kind(name) != "loss", default="")
            if self._lead in values and not self._note_step(step, outer or 0.0, may_fail):
                return False
        self.step = step
        self.recording.add(int(step), values, row.time, epoch)
        return True

    def _note_step(self, step: float, outer: float, may_fail: bool) -> bool:
        self._rows += 1
        self._repeats = self._repeats + 1 if step == self._lead_step else 0
        self._falls += 1 < step < self._lead_step
        starts_again = step <= self._lead_step and int(outer) > int(self._lead_outer)
        is_random = self._falls > 1 and 3 * self._falls > self._rows
        self._doubled += self._repeats == 1 and self.axis == self._outer
        is_coarse = self._repeats >= _MOST_REPEATS or (self._doubled > 1 and 4 * self._doubled >= self._rows)
        if may_fail and (starts_again or is_random or is_coarse):
            return False
        if step < self._lead_step and step <= self._first_step:
            self._begin_training()
        if self._first_step < 0:
            self._first_step = step
        self._lead_step, self._lead_outer = step, outer
        return True


def _is_count(name: str, value: float) -> bool:
    return 0 <= value < (UNIX_TIMES if kind(name) == "epoch" else _LARGEST_COUNT) and value.is_integer()
