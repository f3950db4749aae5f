"""How far apart a launch's rows are, where no bar gives each row its step.

The Trainer logs at multiples of one interval, and the epoch grows in proportion to the step. So the
epochs tell which multiple each row is, and one whole number is left to find. Each clue allows a range
for it, and the number with the most support wins.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from tsmon.collect.logs.launches import RowSpacing
from tsmon.formats.printed import Bar, PrintedLaunch, PrintedRow, total_by_speed

ROUND_INTERVALS = (*(digit * 10**power for power in range(6) for digit in (1, 2, 5)), 25, 250, 2500)
_DRIFT = 0.01  # with gradient accumulation, an epoch's last step is a short one
LAG = 2  # rows by which a flush may trail the bar


class _RowGrid(NamedTuple):
    count: int  # type: ignore[assignment]  # the last row is this multiple of the interval
    epochs: float | None  # from one row to the next, unless rounding hides that
    error: float  # of `epochs`, as a fraction


class _Clue(NamedTuple):
    low: float
    high: float
    weight: float


def infer_spacing(launch: PrintedLaunch, regular: Sequence[int], bar: Bar | None) -> RowSpacing:
    """`regular`: the indexes of the rows that come at the interval. No interval: nothing tells it."""
    rows = [launch.rows[index] for index in regular]
    grid = _grid(rows)
    total = bar.latest.total if bar else launch.total
    clues = [*_from_totals(launch, rows, grid, bar, total), *_from_progress(launch, regular, grid, bar)]
    if not clues:
        return RowSpacing(grid.epochs and 1 / grid.epochs, None, grid.error)

    def whole_epochs(interval: int) -> int | None:
        """Most runs are planned as a whole number of epochs."""
        epochs = total * grid.epochs / interval if total and grid.epochs else 0.0
        whole = launch.announced.get("epochs") or round(epochs)
        return whole if whole and abs(epochs - whole) <= min(whole * grid.error, 0.25) else None

    strongest = max(clues, key=lambda clue: clue.weight)
    candidates = {
        *ROUND_INTERVALS,
        *(max(round(each), 1) for clue in clues for each in (clue.high, sum(clue[:2]) / 2)),
    }
    if total and grid.epochs:
        planned = [launch.announced.get("epochs", 1), round(total * grid.epochs / max(strongest.high, 1))]
        candidates.update(max(round(total * grid.epochs / max(epochs, 1)), 1) for epochs in planned)

    def support(interval: int) -> tuple[float, float]:
        weight = sum(clue.weight for clue in clues if clue.low - 0.5 <= interval <= clue.high + 0.5)
        weight += 1.0 if interval in ROUND_INTERVALS else 0.5 if interval % 5 == 0 else 0.0
        if grid.epochs and abs(grid.epochs - 1) <= grid.error:  # a row an epoch, at any interval
            weight = math.floor(weight - (interval in ROUND_INTERVALS)) + 2 * bool(
                total and total % interval == 0
            )
        return weight + 1.5 * bool(whole_epochs(interval)), -abs(interval - sum(strongest[:2]) / 2)

    interval = max(sorted(candidates), key=support)
    reached = _reached(launch, regular)
    if grid.epochs and reached > (grid.count + LAG) * interval and not whole_epochs(interval):
        # Rows are missing, as in W&B's logs, where coarse epochs do not show it.
        grid = grid._replace(epochs=rows[-1].epoch * interval / reached)
    if total and (epochs := whole_epochs(interval)) and total % epochs == 0:
        return RowSpacing(total / epochs, interval)
    if per_epoch := launch.announced.get("steps_per_epoch"):
        return RowSpacing(per_epoch, interval)
    return RowSpacing(grid.epochs and interval / grid.epochs, interval, grid.error - _DRIFT)


def logs_first_step(rows: Sequence[PrintedRow]) -> bool:
    """Whether the first row is at step 1, off the interval, as with `logging_first_step`."""
    if len(rows) < 2:
        return False
    first, second, last = rows[0], rows[1], rows[-1]
    gap = (last.epoch - last.rounding - first.epoch - first.rounding) / (len(rows) - 1)
    if first.epoch + first.rounding < 0.7 * min(gap, second.epoch + second.rounding):
        return True
    # Where epochs are too coarse: a rate that moves in a line has moved one step less at first.
    rates = [row.rate for row in rows[:4]]
    short, usual, again = [abs(b - a) for a, b in pairwise(rates)] if len(rates) == 4 else (0, 0, 0)
    return first.epoch < 0.01 and 0.49 * usual < short < 0.998 * usual - 10 * abs(again - usual)


def _grid(rows: Sequence[PrintedRow]) -> _RowGrid:
    rows = rows[1:] if logs_first_step(rows) else rows
    first, last = rows[0], rows[-1]
    rounding = max(min(row.rounding for row in rows[-3:]), min(row.rounding for row in rows[:3]))
    gaps = [later.epoch - earlier.epoch for earlier, later in pairwise(rows)]
    usual = sorted(gaps)[len(gaps) // 4] if gaps else 0.0
    # Rows may be missing, which shows only if rounding is small beside the gaps.
    spanned = sum(round(gap / usual) for gap in gaps) if usual > 8 * rounding else len(gaps)
    span = last.epoch - first.epoch
    before = 1
    if spanned and span > 4 * rounding and first.epoch - first.rounding > 1.5 * span / spanned:  # a resume
        before = round(first.epoch / span * spanned)
    count = max(before + spanned, 1)
    if last.epoch <= 4 * rounding:
        return _RowGrid(count, None, 1.0)
    return _RowGrid(count, last.epoch / count, rounding / last.epoch + _DRIFT)


def _from_totals(
    launch: PrintedLaunch, rows: Sequence[PrintedRow], grid: _RowGrid, bar: Bar | None, total: int | None
) -> Iterator[_Clue]:
    def about(interval: float, error: float, weight: float) -> _Clue:
        return _Clue(interval * (1 - error), interval * (1 + error), weight)

    planned, slack = (total, 0.0) if total else total_by_speed(launch.summary)
    if planned and (left := _rows_left(rows)) is not None:
        yield about(planned / (grid.count + left), slack + _DRIFT + 1 / planned, 4)
    elif planned and (cosine := _rows_left_of_cosine(rows)):
        yield about(planned / (grid.count + cosine[0]), slack + cosine[1], 2)
    if total:
        yield _Clue(total / (grid.count + 1), total / grid.count, 3 if launch.completed else 0)
        yield _Clue(1, total / grid.count, 0.1)
    if not grid.epochs:
        return
    if per_epoch := launch.announced.get("steps_per_epoch"):
        yield about(per_epoch * grid.epochs, grid.error, 5)
    if total and (epochs := launch.announced.get("epochs")):
        yield about(total / epochs * grid.epochs, grid.error, 2)
    if (summary := launch.summary) and summary.epoch and (end := (bar and bar.latest.step) or planned):
        yield about(end / summary.epoch * grid.epochs, grid.error + slack, 3)


def _rows_left(rows: Sequence[PrintedRow]) -> float | None:
    """How many more rows the run was to log, if its learning rate is falling in a line to zero."""
    rates = [row.rate for row in rows[-12:]]
    falls = [earlier - later for earlier, later in pairwise(rates)]
    if len(falls) < 3 or not all(0 < fall < math.inf for fall in falls) or max(falls) > 1.02 * min(falls):
        return None
    middle = rows[len(rows) // 2].rate
    fall = sum(falls) / len(falls)
    # The middle of a cosine is nearly straight too.
    straight = abs(middle - rates[-1] - fall * (len(rows) - 1 - len(rows) // 2)) <= fall * (
        1 + len(rows) / 1000
    )
    return rates[-1] / fall if straight and rates[-1] >= 0 else None


def _rows_left_of_cosine(rows: Sequence[PrintedRow]) -> tuple[float, float] | None:
    """The same for a rate that falls as a cosine, with the error as a fraction."""
    rates = [row.rate for row in rows]
    if not all(0 <= rate < math.inf for rate in rates):
        return None
    falling = rates[rates.index(max(rates)) :]
    count = len(falling) - 1
    if count < 6 or falling[-1] > falling[0] * 0.999:
        return None
    midway, done = (math.acos(2 * falling[at] / falling[0] - 1) / math.pi for at in (count // 2, count))
    error = 1.5 / count + _DRIFT  # the peak lies between two rows
    fits = abs(midway / done - (count // 2) / count) < min(error, 0.1)
    return (count * (1 - done) / done, error) if fits else None


def _reached(launch: PrintedLaunch, regular: Sequence[int]) -> int:
    """The step of the launch's own bar just after its last regular row, or else just before."""
    if not (bar := launch.bar):
        return 0
    later = (bar.first_in.get(slot) for slot in range(regular[-1] + 1, len(launch.rows) + 1))
    return next(filter(None, later), bar.latest).step


def _from_progress(
    launch: PrintedLaunch, regular: Sequence[int], grid: _RowGrid, bar: Bar | None
) -> Iterator[_Clue]:
    """A bar or a save is seen near the rows of its time, or ahead of them if they were buffered."""
    seen = [launch.saved] if launch.saved else []
    if bar:
        slot = max((slot for slot in bar.first_in if slot <= regular[-1]), default=0)
        among_rows = slot and bar is launch.bar
        seen += [(slot, bar.first_in[slot].step)] if among_rows else []
        if not among_rows or bar.is_complete or max(bar.first_in) > regular[-1]:
            seen.append((len(launch.rows), _reached(launch, regular) or bar.latest.step))
    for slot, step in seen:
        count = grid.count - sum(index >= slot for index in regular)
        if step and count > 0:
            yield _Clue(step / (count + LAG), (step + 1) / count, 1.5)
            yield _Clue(step / count, (step + 1) / count, 0.4)
            yield _Clue(0, step / max(count - 1, 1), 1)
