"""Whether a table's rows are a training's, and which training each belongs to."""

from __future__ import annotations

import os
import re
from array import array
from collections.abc import Sequence

from tsmon.formats.recording import Recording
from tsmon.formats.rows import BadFile, is_summary
from tsmon.formats.tables.curves import Curves, TableRow, fraction
from tsmon.formats.tables.names import COUNTERS, kind, objection
from tsmon.formats.tables.syntax import Cells

_JUDGED_ROWS = 30
_MAX_TRAININGS = 100
_EVALUATION = re.compile(r"(?i)(val|valid|validation|validate|eval|evaluation|test|dev)(?:[-_].*)?")
_FEWEST_RESULTS = 3  # rows, each of another model, that show a comparison
_UNIX_TIMES = 1e9


class Foreign(BadFile):
    """The table is no training's. The text says why not."""


class Table:
    def __init__(self, path: str, syntax: str, is_named: bool) -> None:
        self._path, self._syntax, self._is_named = path, syntax, is_named
        self._first: list[Cells] = []  # by which it is judged
        self._names: dict[str, None] = {}
        self._is_training = False
        self._trainings: dict[tuple[float | str, ...], Curves] = {}
        self._groups: list[str] = []  # columns such as `fold`, whose value tells trainings apart
        self._last: tuple[tuple[float | str, ...], tuple[str, ...]] = (), ()  # a row's group and names
        self._writer = syntax
        self.refusal = ""  # why it is no training's so far

    @property
    def recordings(self) -> list[Recording]:
        return [curves.recording for curves in self._trainings.values()]

    def add(self, cells: Cells, header: Sequence[str]) -> None:
        """Raises BadFile, and Foreign once it is clear that this is no training."""
        is_early = len(self._first) < _JUDGED_ROWS
        if is_early:
            self._first.append(cells)
        if self._is_training:
            self._take(cells)
        else:
            self._admit(header or list(cells))
        if is_early and self._is_training:
            self._check_rows()
        elif not self._is_training and (header or not is_early):
            raise Foreign(self.refusal)

    def follows(self, cells: Cells) -> bool:
        curves = self._trainings.get(self._group(cells))
        return not self._trainings or bool(curves and curves.follows(self._row(cells)))

    def amend(self, cells: Cells) -> None:
        if curves := self._trainings.get(self._last[0]):
            curves.amend(self._row(cells))

    def _admit(self, names: Sequence[str]) -> None:
        """JSON lines may open with settings or a rate alone, so each row has its chance."""
        if not any(kind(name) in COUNTERS for name in names):
            self._names.clear()
        self._names |= dict.fromkeys(names)
        self._writer = _writer(self._path, names, self._first[0]) or self._syntax
        self.refusal = "" if self._writer == "lightning" else objection(names, self._is_named)
        if not self.refusal:
            self._is_training = True
            self._groups = [name for name in names if kind(name) == "group"]
            # Rows with other counters, or none, held settings.
            counted = {name for name in names if kind(name) in COUNTERS}
            *earlier, last = self._first
            self._first = [*(cells for cells in earlier if counted and counted <= cells.keys()), last]
            self._names = dict.fromkeys(names)
            for cells in self._first:
                self._take(cells)

    def _check_rows(self) -> None:
        """Results of several trainings, or of single examples, can have a training's columns."""
        rows = self._first
        if len(rows) < _FEWEST_RESULTS - 1 or self._writer == "lightning":
            return
        is_counted = all(curves.axis for curves in self._trainings.values())
        if len(self._trainings) == len(rows) and not all(map(_is_at_start, rows)):
            raise Foreign(f"each row is of another {self._groups[0]}")
        if is_counted and len(rows) < _FEWEST_RESULTS:
            return
        for name, value in rows[-1].items():
            is_label = isinstance(value, str) and kind(name) in ("other", "example") and value[:1].isalpha()
            different = len({cells.get(name) for cells in rows})
            if is_label and different == len(rows) and (not is_counted or kind(name) == "example"):
                raise Foreign(f"each row is of another {name}")
        if not is_counted and any(kind(name) in COUNTERS for name in self._names):
            outer = [cells.get(name) for cells in rows for name in self._names if kind(name) == "epoch"]
            counts = [value for value in outer if isinstance(value, float)]
            is_in_order = bool(counts) and counts == sorted(counts) and counts[0] < _UNIX_TIMES
            rest = [name for name in self._names if kind(name) not in COUNTERS]
            if not (is_in_order and (counts[0] <= 1 or counts[0] < counts[-1])) and objection(
                rest, self._is_named
            ):
                raise Foreign("its steps or epochs do not count up")

    def _group(self, cells: Cells) -> tuple[float | str, ...]:
        return tuple(cells.get(name, "") for name in self._groups)

    def _take(self, cells: Cells) -> None:
        if is_summary(cells):
            return
        group = self._group(cells)
        if not any(one != "" for one in group) and self._trainings:
            group = self._last[0]
        curves = self._trainings.get(group) or self._begin(group)
        for name, value in list(cells.items()):
            if isinstance(value, str) and kind(name) in COUNTERS:
                if not (parts := fraction(value)):
                    return  # a row such as `mean` or `best` below the others
                cells[name], curves.totals[name] = parts
        row = self._row(cells)
        self._last = group, row.names
        curves.add(row)

    def _begin(self, group: tuple[float | str, ...]) -> Curves:
        if len(self._trainings) >= _MAX_TRAININGS:
            raise BadFile(f"more than {_MAX_TRAININGS} trainings")
        first = next(iter(self._trainings), group)
        differing = [
            (name, its) for name, its, other in zip(self._groups, group, first, strict=True) if its != other
        ]
        key = ",".join(f"{name}={its:g}" if isinstance(its, float) else its for name, its in differing)
        curves = Curves(self._writer, key, list(self._names), trusts_step=self._writer == "lightning")
        self._trainings[group] = curves
        return curves

    def _row(self, cells: Cells) -> TableRow:
        values: dict[str, float] = {}
        phase, time = "", None
        for name, value in cells.items():
            its_kind = kind(name)
            if isinstance(value, str):
                if its_kind == "phase" and (match := _EVALUATION.fullmatch(value)):
                    phase = match[1].lower()
            elif its_kind == "time" and value > _UNIX_TIMES:
                time = value
            elif its_kind not in ("index", "group", "total"):
                values[name] = value
        # mmengine marks an evaluation only by leaving out `iter`, and may put the epoch in its `step`.
        is_unmarked = self._writer == "mmengine" and "iter" not in cells
        names = tuple(
            f"{phase or 'val'}/{name}"
            if kind(name) not in COUNTERS
            and ((phase and not _EVALUATION.match(name)) or (is_unmarked and name in self._names))
            else name
            for name in values
        )
        shared = self._last[1] if names == self._last[1] else names
        return TableRow(shared, array("d", values.values()), time, bool(phase) or is_unmarked)


def _is_at_start(cells: Cells) -> bool:
    return any(kind(name) in COUNTERS and value in (0, 1) for name, value in cells.items())


def _writer(path: str, names: Sequence[str], first: Cells) -> str:
    """Those that show in the table's layout. The others' records know them by their metrics."""
    folder, file_name = os.path.split(path)
    if file_name == "metrics.csv" and "step" in names and re.match("version_", os.path.basename(folder)):
        return "lightning"
    if {"iter", "data_time"} <= set(names):
        return "mmengine"
    metrics = list(names[1:])
    has_twins = "loss" in metrics and "val_loss" in metrics and len(metrics) > 2
    if names[0] == "epoch" and first.get("epoch") == 0 and has_twins and metrics == sorted(metrics):
        return "keras"
    return ""
