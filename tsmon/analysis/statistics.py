"""General statistics, for any judgement that needs them.

The standard library's are exact and so far slower, and they raise on the huge values of a diverged run.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

NORMAL_SD = 1.4826  # of a normal variable, in units of its median absolute deviation
_MOST_FREEDOM = 200  # beyond it the t distribution hardly changes


def mean(values: Sequence[float]) -> float:
    return math.fsum([value / len(values) for value in values])


def spread(values: Sequence[float]) -> float:
    """The root of the sum of squared deviations. No square is formed, so a diverged run cannot overflow."""
    middle = mean(values) if min(values) < max(values) else values[0]
    return math.hypot(*(value - middle for value in values))


def sd(values: Sequence[float]) -> float | None:
    """The sample standard deviation; None for a single value."""
    return spread(values) / math.sqrt(len(values) - 1) if len(values) > 1 else None


def fit_line(xs: Sequence[float], ys: Sequence[float]) -> tuple[float, float]:
    """The slope of the least squares line through three or more points, and their sd about it."""
    middle_x, middle_y = mean(xs), mean(ys)
    points = [(x - middle_x, y - middle_y) for x, y in zip(xs, ys, strict=True)]
    slope = sum(x * y for x, y in points) / (sum(x * x for x, _ in points) or math.inf)
    return slope, math.hypot(*(y - slope * x for x, y in points)) / math.sqrt(len(points) - 2)


def correlation(xs: Sequence[float], ys: Sequence[float]) -> float:
    """Pearson's, of three or more points; 0 if either is constant."""
    return fit_line(xs, ys)[0] * spread(xs) / (spread(ys) or math.inf)


def two_sided(t: float, freedom: int) -> float:
    """The chance that Student's t lies further from 0, by its finite series for whole degrees of freedom."""
    freedom = min(freedom, _MOST_FREEDOM)
    angle, odd = math.atan(abs(t) / math.sqrt(freedom)), freedom % 2
    cosine = math.cos(angle)
    total, term = 0.0, cosine if odd else 1.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= cosine * cosine * (power + 1) / (power + 2)
    inside = (angle + math.sin(angle) * total) * 2 / math.pi if odd else math.sin(angle) * total
    return max(1 - inside, 0.0)
