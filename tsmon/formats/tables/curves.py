"""From the rows of one training to its Recording. The hard part is to tell what counts them."""

from __future__ import annotations

import re
from array import array
from collections.abc import Sequence
from typing import NamedTuple

from tsmon.formats.recording import Recording
from tsmon.formats.tables.names import counters, kind
from tsmon.model.framework import StepUnit

_KEPT_ROWS = 50_000  # by then a counter that starts again with each epoch has done so
_MOST_REPEATS = 4  # of one step. Fewer are a job that died and was started again
_LARGEST_COUNT = 1e12
_UNIX_TIMES = 1e9  # from here on, `epoch` is a time
_UNITS: dict[str, StepUnit] = {"step": "step", "tally": "step", "epoch": "epoch"}
_FRACTION = re.compile(r"([0-9]{1,12}) ?/ ?([0-9]{1,12})")


class TableRow(NamedTuple):
    names: tuple[str, ...]
    values: array[float]  # counters among them
    time: float | None = None
    is_evaluation: bool = False  # so its counters may count something else


def fraction(text: str) -> tuple[float, int] | None:
    """Reads a counter that comes with its total, as in `3/10`."""
    match = _FRACTION.fullmatch(text)
    return (float(match[1]), int(match[2])) if match else None


class Curves:
    """Tries each counter as the axis, and goes over the rows again with the next if one fails.

    A `step` may start again with each epoch, an `epoch` may have many rows, and `steps` may be the length
    of an episode. With no counter left, the rows are counted.
    """

    def __init__(self, writer: str, key: str, names: Sequence[str], trusts_step: bool) -> None:
        self._writer, self._key, self._trusts_step = writer, key, trusts_step
        self._counters = counters(names)
        self._axes = list(self._counters)
        self._epoch = next((name for name in self._counters if kind(name) == "epoch"), "")
        self._outer = self._epoch or next((name for name in self._counters if kind(name) == "round"), "")
        self._kept: list[TableRow] | None = None if trusts_step else []
        self.totals: dict[str, int] = {}  # by counter
        self.recording: Recording
        self._count: int
        self._start()

    @property
    def axis(self) -> str:
        return self._axes[0] if self._axes else ""

    def add(self, row: TableRow) -> None:
        if self._kept is not None and (len(self._kept) >= _KEPT_ROWS or not self._axes):
            self._kept = None
        if self._kept is not None:
            self._kept.append(row)
        fits = self._place(row)
        while not fits:
            del self._axes[0]
            self._start()
            fits = all(map(self._place, self._kept or ()))
        self.recording.max_steps = self.totals.get(self.axis)

    def follows(self, row: TableRow) -> bool:
        """Whether the row's step is no earlier than the last, as one that is cut off would be."""
        return self.axis not in row.names or row.values[row.names.index(self.axis)] >= self._step

    def amend(self, row: TableRow) -> None:
        """The last row was taken before its end had been written, and this is all of it."""
        if self._kept:
            self._kept[-1] = row
        self.recording.last_wins = True
        self._count, self._lead_step = self._count - 1, -1.0
        self._place(row)
        self.recording.last_wins = False

    def _start(self) -> None:
        self._trainings = self._rows = self._falls = 0
        self._lead = ""  # a metric of the first row, whose steps show what the counter does
        self._begin_training()

    def _begin_training(self) -> None:
        self._trainings += 1
        self._count = self._repeats = 0
        self._step, self._first_step, self._lead_step, self._lead_outer = 0.0, -1.0, -1.0, 0.0
        self.recording = Recording(self._writer, _UNITS.get(kind(self.axis), "row"), key=self._key)
        if self._trainings > 1:
            self.recording.remark = (
                f"The file counts from the start {self._trainings} times; this is the last."
            )
        elif kind(self.axis) == "round":
            self.recording.remark = f"Its rows are numbered by the column {self.axis}."

    def _place(self, row: TableRow) -> bool:
        """False if the row shows that the axis is none."""
        values = dict(zip(row.names, row.values, strict=True))
        step, epoch, outer = values.get(self.axis), values.get(self._epoch), values.get(self._outer)
        for name in self._counters:
            if name == self.axis or kind(name) != "tally":
                values.pop(name, None)
        may_fail = self._kept is not None and bool(self._axes)
        if not self._axes:
            self._count += 1
            step = self._count
        elif step is None or (row.is_evaluation and step < self._step):
            step = self._step
            if may_fail and self._lead in values and self._first_step < 0:
                return False
        elif not _is_count(self.axis, step):
            return not may_fail
        elif not self._trusts_step and not row.is_evaluation:
            self._lead = self._lead or next((name for name in values if kind(name) == "loss"), "")
            self._lead = self._lead or next(iter(values), "")
            if self._lead in values and not self._note_step(step, outer or 0.0, may_fail):
                return False
        self._step = step
        self.recording.add(int(step), values, row.time, None if self.axis == self._epoch else epoch)
        return True

    def _note_step(self, step: float, outer: float, may_fail: bool) -> bool:
        self._rows += 1
        self._repeats = self._repeats + 1 if step == self._lead_step else 0
        self._falls += step < self._lead_step
        starts_again = step <= self._lead_step and int(outer) > int(self._lead_outer)
        is_random = self._falls > 1 and 3 * self._falls > self._rows
        if may_fail and (starts_again or is_random or self._repeats >= _MOST_REPEATS):
            return False
        if step < self._lead_step and step <= self._first_step:
            self._begin_training()
        if self._first_step < 0:
            self._first_step = step
        self._lead_step, self._lead_outer = step, outer
        return True


def _is_count(name: str, value: float) -> bool:
    return 0 <= value < (_UNIX_TIMES if kind(name) == "epoch" else _LARGEST_COUNT) and value.is_integer()
