"""Helpers that the rules for findings share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from operator import sub

from tsmon.model.run import Run
from tsmon.model.series import Series

# The curves that the rules ask for by their meaning, under the Trainer's names.
LOSS = "loss"
VALIDATION_LOSS = "eval_loss"
LEARNING_RATE = "learning_rate"
GRAD_NORM = "grad_norm"
MARGIN = "rewards/margins"  # of preference training


class RowMask:
    """A byte for each row, 1 where its value passes a test, so that rows are found by a fast byte search."""

    def __init__(self, test: Callable[[float], bool]) -> None:
        self._test = test
        self.series = Series()
        self.passed = bytearray()

    def update(self, series: Series) -> int:
        """Test only the rows that are new. Returns the number of rows that were already known."""
        kept = series.shared(self.series)
        self.passed[kept:] = bytes(map(self._test, series.values[kept:]))
        self.series = series
        return kept


def finite(values: Sequence[float]) -> list[float]:
    listed = list(values)
    return listed if math.isfinite(sum(listed)) else list(filter(math.isfinite, listed))


def median(values: Sequence[float]) -> float:
    """The upper one of an even count; NaN if no value is finite."""
    ranked = sorted(finite(values))
    return ranked[len(ranked) // 2] if ranked else math.nan


def mean(values: Sequence[float]) -> float:
    """NaN if no value is finite."""
    usable = finite(values)
    return sum(usable) / len(usable) if usable else math.nan


def has_ended(run: Run) -> bool:
    return run.state in ("finished", "stopped")


def directory_name(path: str) -> str:
    return path.rpartition("/")[2]


def thinned(values: Sequence[float], most: int = 500) -> Sequence[float]:
    """Enough rows for a mean or a median, so that a long curve costs no more than a short one."""
    return values[:: len(values) // most | 1]  # odd, so that alternating batches are both sampled


def deviation(values: Sequence[float]) -> float:
    """The standard deviation of the finite values; 0 for fewer than two."""
    usable = finite(values)
    if len(usable) < 2:
        return 0.0
    return math.dist(usable, [sum(usable) / len(usable)] * len(usable)) / math.sqrt(len(usable) - 1)


def noise(values: Sequence[float], most: int = 500) -> float:
    """The standard deviation of a row, from its moves to the next, which a trend hardly affects."""
    return deviation(list(map(sub, thinned(values[1:], most), thinned(values[:-1], most)))) / math.sqrt(2)


def jitter(values: Sequence[float], most: int = 500) -> float:
    """Like `noise`, but from the median move, which a few large jumps do not affect either."""
    return median(list(map(abs, map(sub, thinned(values[1:], most), thinned(values[:-1], most)))))


def opening(values: Sequence[float]) -> float:
    """Where a curve began: the mean of its first fiftieth."""
    return mean(thinned(values[: len(values) // 50 or 1]))


def step_text(run: Run, step: float) -> str:
    """`~120` for a step that was estimated for a console log's row."""
    estimated = run.estimated_from is not None and step >= run.estimated_from
    return f"{'~' if estimated else ''}{step:.0f}"
