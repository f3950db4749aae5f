"""From runs to the curves of one chart."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, cast

from tsmon.analysis.best import has_best, invalid_from, own_best, score_goal
from tsmon.analysis.level import is_batch_metric
from tsmon.analysis.metrics import is_evaluation, ordered
from tsmon.analysis.severity import findings_about
from tsmon.charts.palette import glyphs, run_colour, run_symbol
from tsmon.charts.series.blocks import index_of, memoised, summary_of
from tsmon.charts.spec import Curve, Mark
from tsmon.model.run import Axis, Goal, Run
from tsmon.model.series import Series
from tsmon.text import printable

if TYPE_CHECKING:  # not needed for the first frame
    from tsmon.analysis.comparison.curves import Band


def curves_for(
    runs: Sequence[Run],
    metric: str,
    axis: str,
    slots: Mapping[str, int] | None = None,
    light: bool = False,
    ascii: bool = False,
    goal: Goal | None = None,
) -> list[Curve]:
    """For one run, the metric with its companions; for several, a curve each, styled by `slots[run.path]`.

    A run that lacks the metric or the axis has no curve. `goal` overrides which way is good.
    """
    if len(runs) == 1:
        return _of_one(runs[0], metric, axis, light, ascii, goal)
    goal = goal or score_goal(metric, runs)
    places = [slots.get(run.path, place) if slots else place for place, run in enumerate(runs)]
    pairs = zip(runs, places, strict=True)
    return [curve for run, slot in pairs if (curve := run_curve(run, metric, axis, slot, light, ascii, goal))]


def run_curve(
    run: Run, metric: str, axis: str, slot: int, light: bool, ascii: bool, goal: Goal | None
) -> Curve | None:
    """A run's curve in an overlay, unless it lacks the metric or the axis."""
    if not _can_draw(run, metric, axis):
        return None
    marks = _best(run, metric, goal) if is_evaluation(metric) else ()
    marks += _event_marks(run, [metric, *run.roles.companions(metric)])
    curve = _curve(run, metric, axis, run.name, run_colour(slot, light), run_symbol(slot, ascii))
    return curve._replace(marks=marks, goal=goal)


def band_curve(
    band: Band, name: str, metric: str, slot: int, light: bool, ascii: bool, goal: Goal | None
) -> Curve:
    """A group's mean with its band."""
    style, edges = (run_colour(slot, light), run_symbol(slot, ascii)), (band.low, band.high)
    return Curve(printable(name), band.mean, *style, evaluation=is_evaluation(metric), goal=goal, band=edges)


def curves_together(
    runs: Sequence[Run], metrics: Sequence[str], axis: str, light: bool = False, ascii: bool = False
) -> list[Curve]:
    """Exactly these metrics on one chart. A colour stands for a metric or, of several runs, for a run."""
    curves = []
    for slot, run in enumerate(runs):
        logged = [name for name in metrics if _can_draw(run, name, axis)]
        for name in logged:
            place, goal = metrics.index(name), score_goal(name, [run])
            marks = _best(run, name, goal) if is_evaluation(name) else ()
            marks += _event_marks(run, logged) if name == logged[0] else ()
            label = name if len(runs) == 1 else f"{run.name} {name}"
            colour = run_colour(place if len(runs) == 1 else slot, light)
            symbol = run_symbol(slot * len(metrics) + place, ascii)
            # Without a goal, so that a metric is not clipped for being larger than another.
            curves.append(_curve(run, name, axis, label, colour, symbol)._replace(marks=marks))
    return curves


def _of_one(run: Run, metric: str, axis: str, light: bool, ascii: bool, goal: Goal | None) -> list[Curve]:
    if not _can_draw(run, metric, axis):
        return []
    names = ordered([metric, *run.roles.companions(metric)], [run])
    symbols = glyphs(ascii).evaluations
    curves: list[Curve] = []
    for place, name in enumerate(names):
        its_goal = (goal if name == metric else None) or score_goal(name, [run])
        # The lowest training loss is only an easy batch, and the highest reward a lucky one.
        marks = () if is_batch_metric(name) else _best(run, name, its_goal)
        marks += () if place else _event_marks(run, names)
        evaluations = sum(curve.evaluation for curve in curves)
        symbol = symbols[evaluations % len(symbols)] if is_evaluation(name) else ""
        colour = run_colour(evaluations + 1 if symbol else 0, light)
        curves.append(_curve(run, name, axis, name, colour, symbol)._replace(marks=marks, goal=its_goal))
    return curves


def _can_draw(run: Run, metric: str, axis: str) -> bool:
    return metric in run.metrics and (axis == "step" or axis in run.axes)


def _curve(run: Run, metric: str, axis: str, label: str, colour: int, symbol: str) -> Curve:
    mapping = None if axis == "step" else run.axes[cast(Axis, axis)]
    return Curve(printable(label), run.metrics[metric], colour, symbol, mapping, is_evaluation(metric))


def _best(run: Run, metric: str, goal: Goal | None) -> tuple[Mark, ...]:
    if goal is None or not has_best(run, metric):
        return ()
    if (best := own_best(run, metric, goal)) and best.step is not None:
        return (Mark(best.step, "best"),)
    series = run.metrics[metric]
    step = _extreme_step(series, goal, bisect_left(series.steps, invalid_from(run, metric)))
    return () if step is None else (Mark(step, "best"),)


def _extreme_step(series: Series, goal: Goal, stop: int) -> float | None:
    """Among the first `stop` points. Found from block summaries, so a long curve is not read again."""

    def find() -> float | None:
        low, high, _, _ = summary_of(series, 0, stop)
        return (
            series.steps[index_of(series, low if goal == "min" else high, 0, stop)] if low <= high else None
        )

    return memoised(series, "extreme step", (goal, stop), find)


def _event_marks(run: Run, metrics: Sequence[str]) -> tuple[Mark, ...]:
    findings = (Mark(finding.step or 0, finding.severity) for finding in findings_about(run, metrics))
    estimated = () if run.estimated_from is None else (Mark(run.estimated_from, "estimated"),)
    return (*(Mark(step, "resume") for step in run.resumes), *findings, *estimated)
