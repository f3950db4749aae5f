"""Which runs can be ranked together, at which point, and why the others are set aside."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from tsmon.analysis.comparison.axes import SAME_POINT, point_label, position
from tsmon.analysis.comparison.memo import PerRun
from tsmon.model.run import Axis, Run, State

# Ranking at the point that such a run has reached would ignore nine tenths of the others' curves.
BARELY_STARTED = 0.1
# A finished run that is shorter than this share of the others' progress is ranked by its final score.
_HOLDS_BACK = 0.5
_ENDED = ("finished", "stopped")


class Span(NamedTuple):
    """Where on the axis a run's first and last values of the metric lie."""

    run: Run
    state: State
    first: float
    last: float


class Field(NamedTuple):
    """The runs that are ranked, and the point at which they meet."""

    runs: list[Run]
    common: float | None  # None without runs
    furthest: float
    training: bool
    reasons: dict[Run, str]  # why each of the others is set aside


def eligible(runs: Sequence[Run], metric: str, axis: Axis) -> Field:
    found = _spans_of(runs, metric, axis)
    reasons = {run: span for run, span in zip(runs, found, strict=True) if isinstance(span, str)}
    spans = [span for span in found if not isinstance(span, str)]
    if not spans:
        return Field([], None, 0, False, reasons)

    def without_short(point: float, states: Sequence[str]) -> list[Span]:
        for run, state, _, last in spans:
            if last < point and state in states:
                reasons[run] = f"barely started: its {metric} reaches only {point_label(axis, last)}"
        return [span for span in spans if span.run not in reasons] if reasons else spans

    # Measured against the second furthest run, so that one new run can always be compared with one old one.
    spans = without_short(BARELY_STARTED * _second(spans), ("running", "stale", "unreadable"))
    common = _common_point(spans)
    if _any_training(spans) and max(span.first for span in spans) > common * SAME_POINT:
        point = _most_shared_point(spans)
        for run, _, first, _ in spans:
            if first > point * SAME_POINT:
                where = point_label(axis, first)
                reasons[run] = f"has no {metric} before {where}, which the others have yet to reach"
        spans = without_short(point, ("running",))
        common = _common_point(spans)
    furthest = max(span.last for span in spans)
    return Field([span.run for span in spans], common, furthest, _any_training(spans), reasons)


def _span(run: Run, metric: str, axis: Axis) -> Span | str:
    """Or the reason why it has none."""
    series = run.metrics.get(metric)
    if not series:
        return "could not be read" if run.state == "unreadable" else f"has not logged {metric}"
    if run.overwritten:
        return "seems to have been overwritten by a later training; only its log is left"
    if axis != "step" and not run.axes.get(axis):
        return f"has no {axis} axis"
    return Span(run, run.state, position(run, axis, series.steps[0]), position(run, axis, series.steps[-1]))


_spans_of = PerRun(_span)


def _any_training(spans: Sequence[Span]) -> bool:
    return any(span.state == "running" for span in spans)


def _second(spans: Sequence[Span]) -> float:
    """How far the second furthest run has got, or the only one."""
    return sorted([span.last for span in spans])[-2:][0]


def _common_point(spans: Sequence[Span]) -> float:
    """The furthest point that all have reached. A run that died does not hold it back."""
    live = [span.last for span in spans if span.state == "running"]
    ended = [span.last for span in spans if span.state in _ENDED]
    if not live:
        return min(ended, default=_second(spans))
    point = min(live)
    if len(live) == 1 and (second := _second(spans)) >= point * _HOLDS_BACK:
        point = min(point, second)  # a lone live run is best compared where another has a value
    return min([point, *(last for last in ended if last >= point * _HOLDS_BACK)])


def _most_shared_point(spans: Sequence[Span]) -> float:
    """The latest point at which the most runs have a value."""
    firsts, lasts = sorted(span.first for span in spans), sorted(span.last for span in spans)
    alive = sorted((span.last for span in spans if span.state != "stale"), reverse=True)
    return max(alive, key=lambda x: bisect_right(firsts, x * SAME_POINT) - bisect_left(lasts, x))
