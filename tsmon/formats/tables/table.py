"""Whether a table's rows are a training's, and which training each belongs to."""

from __future__ import annotations

import os
import re
from array import array
from collections.abc import Sequence

from tsmon.formats.recording import Recording
from tsmon.formats.rows import BadFile, is_summary
from tsmon.formats.tables.curves import UNIX_TIMES, TableCurves, TableRow, fraction
from tsmon.formats.tables.names import COUNTERS, counters, kind, objection
from tsmon.formats.tables.syntax import MAX_COLUMNS, Cells

_JUDGED_ROWS = 30
_MAX_TRAININGS = 100
_EVALUATION = re.compile(r"(?i)(val|valid|validation|validate|eval|evaluation|test|dev)(?:[-_].*)?")

_Group = tuple[float | str, ...]


class Foreign(BadFile):
    """The table is no training's. The text says why not."""


class TableRows:
    def __init__(self, path: str, syntax: str, is_named: bool) -> None:
        self._path, self._writer, self._is_named = path, syntax, is_named
        self._first: list[Cells] = []  # by which it is judged
        self._names: list[str] = []  # those that showed a training
        self._groups: list[str] = []  # columns such as `fold`, whose value tells trainings apart
        self._trainings: dict[_Group, TableCurves] = {}
        self._latest: TableCurves | None = None  # the one that got the last row
        self._group: _Group = ()  # of that row
        self._shared: tuple[str, ...] = ()  # that row's names, which the next will mostly have too
        self._numeric: set[str] = set()
        self.refusal = ""  # why it is no training's so far

    @property
    def is_admitted(self) -> bool:
        return bool(self._names)

    @property
    def recordings(self) -> list[Recording]:
        trainings = () if self.refusal else dict.fromkeys(self._trainings.values())
        return [curves.recording for curves in trainings]

    def add(self, cells: Cells, header: Sequence[str]) -> None:
        """Raises BadFile, and Foreign once it is clear that this is no training."""
        is_early = len(self._first) < _JUDGED_ROWS
        if is_early:
            self._first.append(cells)
        if self._names:
            self._take(cells)
        elif cells:
            self._admit(list(header or cells))
        if not self._names and (header or not is_early):
            raise Foreign(self.refusal)
        if self._names and is_early and self._writer != "lightning":
            self._check_rows()
        for name in self._numeric.intersection(cells):
            if isinstance(cells[name], str) and kind(name) in ("loss", "reward", "score"):
                raise BadFile(f"{name} is not a number")

    def follows(self, cells: Cells) -> bool:
        return not self._latest or self._latest.follows(self._row(cells))

    def amend(self, cells: Cells) -> None:
        if self._latest:
            self._latest.amend(self._row(cells))

    def _admit(self, names: list[str]) -> None:
        """JSON lines may open with settings or a rate alone, so each of the first rows has its chance."""
        *earlier, last = self._first
        writer = _writer(self._path, names, last)
        self.refusal = (
            "" if writer == "lightning" else objection(names, os.path.basename(self._path), self._is_named)
        )
        if self.refusal:
            return
        self._names, self._writer = names, writer or self._writer
        self._groups = [name for name in names if kind(name) in ("group", "setting")]
        counted = set(counters(names))
        self._first = [*(cells for cells in earlier if not counted.isdisjoint(cells)), last]
        for cells in self._first:
            self._take(cells)

    def _check_rows(self) -> None:
        """Results of several trainings, or of single examples, can have a training's columns."""
        rows, counted = self._first, counters(self._names)
        axis = self._latest.axis if self._latest else ""
        # One row may as well be a training's last result, unless it is plainly the first.
        is_start = self._latest and axis and (self._latest.step <= 1 or kind(axis) == "step")
        is_lone = len(rows) == 1 and not (is_start and not self._path.endswith(".json"))
        self.refusal = "it has only one row so far" if is_lone else ""
        for name, value in rows[-1].items():
            if kind(name) in ("group", "setting"):
                tells = len(rows) > 1 and (len(self._trainings) > 1 or kind(axis) not in ("step", "round"))
            else:
                is_label = isinstance(value, str) and value[:1].isalpha() and len(rows) > 2
                tells = is_label and (kind(name) == "example" or (kind(name) == "other" and not axis))
            if (
                tells
                and all(name in cells for cells in rows)
                and len({one[name] for one in rows}) == len(rows)
            ):
                raise Foreign(f"each row is of another {name}")
        if counted and not axis:
            rest = [name for name in self._names if name not in counted]
            is_per_example = any(kind(name) == "example" for name in rest)
            if is_per_example or not (_starts_in_order(rows) or (rest and not objection(rest, "", False))):
                raise Foreign(f"its column {counted[0]!r} does not count up")

    def _take(self, cells: Cells) -> None:
        if is_summary(cells):
            return
        totals = {}
        for name, value in cells.items():
            if isinstance(value, str) and kind(name) in COUNTERS:
                if not (parts := fraction(value)):
                    return  # a row such as `mean` or `best` below the others
                cells[name], totals[name] = parts
        row = self._row(cells)
        self._latest = self._training_of(cells)
        self._latest.totals |= totals
        self._latest.add(row)

    def _training_of(self, cells: Cells) -> TableCurves:
        """A new `fold` or `seed` is a new training, unless the count simply goes on."""
        group, latest = tuple(cells.get(name, "") for name in self._groups), self._latest
        is_same, self._group = group == self._group, group
        if known := latest if is_same else self._trainings.get(group):
            return known
        step = cells.get(latest.axis) if latest else None
        if latest and (not isinstance(step, float) or step > latest.step or set(group) == {""}):
            return latest
        if len(self._trainings) >= _MAX_TRAININGS:
            raise BadFile(f"more than {_MAX_TRAININGS} trainings")
        pairs = zip(self._groups, group, next(iter(self._trainings), group), strict=True)
        key = ",".join(f"{name}={its}".removesuffix(".0") for name, its, first in pairs if its != first)
        self._trainings[group] = TableCurves(self._writer, key)
        return self._trainings[group]

    def _row(self, cells: Cells) -> TableRow:
        values: dict[str, float] = {}
        phase, time = "", None
        for name, value in cells.items():
            its_kind = kind(name)
            if isinstance(value, str):
                if its_kind == "phase" and (match := _EVALUATION.fullmatch(value)):
                    phase = match[1].lower()
            elif its_kind == "time" and value > UNIX_TIMES:
                time = value
            elif its_kind not in ("index", "group", "total"):
                values[name] = value
        names = tuple(values)
        # In mmengine's evaluations, `iter` is missing or counts their batches, and `step` may be the epoch.
        if self._writer == "mmengine" and (phase or "iter" not in cells):
            values = {name: value for name, value in values.items() if kind(name) not in ("step", "tally")}
            names = tuple(
                f"val/{name}" if name in self._names and name != "epoch" else name for name in values
            )
        elif phase:
            names = tuple(
                name if kind(name) in COUNTERS or _EVALUATION.match(name) else f"{phase}/{name}"
                for name in names
            )
        if names != self._shared:
            self._shared = names
            self._numeric.update(values if len(self._numeric) < MAX_COLUMNS else ())
        return TableRow(self._shared, array("d", values.values()), time, bool(phase))


def _starts_in_order(rows: Sequence[Cells]) -> bool:
    """Whether the rows have epochs that never fall, as when there is a row for each batch."""
    epochs = [one for cells in rows for name, one in cells.items() if kind(name) == "epoch"]
    counts = [one for one in epochs if isinstance(one, float) and one < UNIX_TIMES]
    return bool(counts) and counts == sorted(counts) and (counts[0] <= 1 or counts[0] < counts[-1])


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
