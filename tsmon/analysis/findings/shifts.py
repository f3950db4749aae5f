"""Finds where a noisy curve left a level that it had held, and has stayed away since.

The levels are those of stretches whose bounds depend on row numbers alone. So each is worked out once,
and a level that was held early is not diluted as the run grows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from tsmon.analysis.statistics import deviation, mean, noise, thinned
from tsmon.model.series import Series

STAY_ROWS = 8  # a dip seldom lasts this long, and the alarm still comes within ten rows
FIRST_ROWS = 3  # the fewest that make a level; a policy can break this early
_SHORTEST = 5  # rows of a later stretch, which is otherwise a third of the rows so far
_SAMPLE = 128  # rows read of a long stretch
_LONGEST_TAIL = 300  # rows; a move that needs more to stand out is not a large one
_LUCK = 4  # standard errors taken off a level, or a short lucky stretch would always be the highest
_MARGIN = 1  # standard errors, beyond the largest that chance gives in a curve of this length


class Stretch(NamedTuple):
    start: int  # rows
    stop: int
    level: float
    deviation: float  # of a row
    rows: int  # that were read

    @classmethod
    def of(cls, values: Sequence[float], start: int, stop: int) -> Stretch:
        rows = thinned(values[start:stop], _SAMPLE)
        return cls(start, stop, mean(rows), deviation(rows), len(rows))


class Shift(NamedTuple):
    held: Stretch
    onset: int  # the row at which it was a third of the way to the new level
    level: float


class Levels:
    """The levels that one curve has held."""

    def __init__(self) -> None:
        self.series = Series()
        self.stretches: list[Stretch] = []

    def update(self, series: Series) -> None:
        kept, stretches = series.shared(self.series), self.stretches
        self.series = series
        while stretches and stretches[-1].stop > kept:
            stretches.pop()
        while (stop := _next_stop(stretches)) <= len(series):
            stretches.append(Stretch.of(series.values, max(stop - max(stop // 3, _SHORTEST), 0), stop))

    def opening(self) -> Stretch | None:
        """The first rows, or None if there are too few."""
        return self.stretches[: _SHORTEST - FIRST_ROWS + 1][-1] if self.stretches else None

    def extreme(self, sign: int, below: float = math.inf) -> Stretch | None:
        """The highest level that it surely held (`sign` 1) or the lowest (-1), before the latest rows."""
        last = len(self.series) - STAY_ROWS
        earlier = [one for one in self.stretches if one.stop <= last and -math.inf < one.level < below]
        # A short stretch can be calm by luck as well as high, so none counts as calmer than the curve.
        usual = noise(self.series.values, _SAMPLE)

        def surely(one: Stretch) -> float:
            return sign * one.level - _LUCK * max(one.deviation, usual) / math.sqrt(one.rows)

        found = max(earlier, key=surely, default=None)
        return found and found._replace(deviation=max(found.deviation, usual))

    def shift(self, held: Stretch | None, is_far: Callable[[Stretch, Stretch], bool]) -> Shift | None:
        """The move from `held` to the latest rows, if it `is_far` and chance cannot explain it."""
        if held is None:
            return None
        values = self.series.values
        # The longer the curve, the more chances its noise has had.
        needed = math.sqrt(2 * math.log(len(values))) + _MARGIN
        # A move that is large enough shows in the last rows too, and most updates end here.
        if not abs(mean(values[-STAY_ROWS:]) - held.level) > held.deviation / 2:
            return None
        for start in _tails(len(values), held.stop):
            latest = Stretch.of(values, start, len(values))
            halfway, move = (held.level + latest.level) / 2, latest.level - held.level
            if not is_far(held, latest) or not _stays(values[start:], halfway, move):
                continue
            # A few rows can agree by chance, so their deviation counts for more.
            spread = max(held.deviation * (1 + 2 / held.rows), noise(values[start:], _SAMPLE))
            if abs(move) > needed * spread * math.sqrt(1 / held.rows + 1 / latest.rows):
                onset = crossing(values, held.start, held.level + move / 3, move > 0)
                return Shift(held, onset, latest.level)
        return None


def _next_stop(stretches: Sequence[Stretch]) -> int:
    return stretches[-1].stop + (stretches[-1].stop // 12 or 1) if stretches else FIRST_ROWS


def _tails(rows: int, earliest: int) -> Iterator[int]:
    """Where the latest rows begin, ever further back: a noisier curve needs more of them."""
    length = STAY_ROWS
    while rows - length >= earliest and length < _LONGEST_TAIL:
        yield rows - length
        length += length // 4 if length < 4 * STAY_ROWS else length


def _stays(values: Sequence[float], halfway: float, move: float) -> bool:
    """Whether each quarter of the rows is past `halfway`, and so are the very last."""
    quarters = [values[len(values) * n // 4 : len(values) * (n + 1) // 4] for n in range(4)]
    parts = (values[-STAY_ROWS:], *quarters)
    return all((mean(thinned(part, _SAMPLE)) - halfway) * move > 0 for part in parts)


def crossing(values: Sequence[float], start: int, line: float, upward: bool) -> int:
    """The row from `start` on that best separates the rows on one side of `line` from those past it."""
    stop = len(values)
    while True:  # on a sample first, then on the rows around its answer
        stride = (stop - start) // (4 * _SAMPLE) | 1
        sides = (-1 if (value > line) == upward else 1 for value in values[start:stop:stride])
        balance = list(accumulate(sides, initial=0))
        row = start + stride * balance.index(max(balance))
        if stride == 1:
            return min(row, len(values) - 1)
        start, stop = max(row - STAY_ROWS * stride, start), min(row + STAY_ROWS * stride, stop)
