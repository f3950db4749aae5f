"""The charts of a comparison: those of the page, and what `plot --output` shows of several runs."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from tsmon.analysis.best import score_goal
from tsmon.analysis.comparison.curves import group_curve
from tsmon.analysis.comparison.ranking import compare
from tsmon.analysis.comparison.result import Comparison, Group, RankedRun
from tsmon.analysis.metrics import default_chart_metrics
from tsmon.charts.curves import band_curve, run_curve
from tsmon.charts.figure import Panel, has_closer_range, inline_svg
from tsmon.charts.palette import COLOURS
from tsmon.charts.spec import ChartOptions, Curve, ExpectedRange
from tsmon.model.run import Axis, Goal, Run
from tsmon.text import count, printable

_LEADERS = 3  # more bands than this hide each other
_MOST_PANELS = 6  # a figure with this many has no room for a close-up of the leaders


class Picture(NamedTuple):
    svg: str
    caption: str


def pictures(result: Comparison, runs: Sequence[Run]) -> list[Picture]:
    """The leaders up close, then the whole field, then the curve that shows training."""
    by_path = {run.path: run for run in runs}
    ranked = [by_path[entry.path] for entry in result.ranking]
    total = len(result.groups or result.ranking)
    wanted = [(result.metric, COLOURS, False)]
    if result.outcome.kind != "incomparable":
        # No zooming in on a batch metric, whose rows scatter more widely than the leaders differ.
        close_up = (result.metric, _LEADERS, result.ranked_by != "level")
        wanted = [close_up, *wanted] if total > _LEADERS else [close_up]
    wanted += [(one, COLOURS, False) for one in default_chart_metrics(ranked)[:1] if one != result.metric]
    found = []
    for metric, most, focus in wanted:
        goal = result.goal if metric == result.metric else score_goal(metric, ranked)
        if curves := ranked_curves(result, by_path, metric, goal, most):
            which = f"first {most} of {total}" if total > most else str(total)
            caption = f"The means of the {which} groups." if result.groups else f"The {which} runs."
            svg = inline_svg(
                curves,
                ChartOptions(result.axis, clip=True, focus=focus, axis_name=result.axis_name),
                printable(metric),
            )
            found.append(Picture(svg, caption if total > 1 else ""))
    return found


def ranked_curves(
    result: Comparison, runs: dict[str, Run], metric: str, goal: Goal | None, most: int
) -> list[Curve]:
    """Of the first `most` groups, or runs if there are no groups. `runs` are by path."""

    def of_group(slot: int, group: Group) -> Curve | None:
        band = group_curve([runs[entry.path] for entry in group.runs], metric, result.axis)
        curve = band and band_curve(band, group.name, metric, slot, light=True, ascii=False, goal=goal)
        return curve and curve._replace(layer=int(slot < _LEADERS))

    def of_run(slot: int, entry: RankedRun) -> Curve | None:
        run, span = runs[entry.path], entry.outlook and entry.outlook.span
        outlook = ExpectedRange(run.max_steps or 0, *span) if span and metric == result.metric else None
        curve = run_curve(run, metric, result.axis, slot, light=True, ascii=False, goal=goal)
        return curve and curve._replace(label=printable(entry.label), outlook=outlook)

    slots = range(most)
    curves = map(of_group, slots, result.groups) if result.groups else map(of_run, slots, result.ranking)
    return [curve for curve in curves if curve]


def title_of(runs: Sequence[Run], groups: int = 0) -> str:
    """One run's name; else the folder that all are in, and how many they are."""
    if len(runs) == 1:
        return runs[0].name
    folder = posixpath.basename(posixpath.commonprefix([run.path for run in runs]).rpartition("/")[0])
    counted = count(len(runs), "run") + (f" in {count(groups, 'group')}" if groups else "")
    return f"{folder}: {counted}" if folder else counted


def of_sweep(runs: Sequence[Run], panels: Sequence[Panel], axis: Axis) -> tuple[list[Panel], str]:
    """The panels, each titled by its metric, with repeats as means and bands; and the figure's title.

    Where the leaders of the ranking merge into one line, a closer look at them follows.
    """
    result, by_path = compare(runs, axis=axis), {run.path: run for run in runs}
    # Every run that was asked for is drawn, so groups serve only if they hold them all.
    groups = 0 if result.excluded or result.outcome.kind == "incomparable" else len(result.groups)
    shown = []
    for panel in panels:
        if groups:
            goal = score_goal(panel.title, runs)
            panel = panel._replace(curves=ranked_curves(result, by_path, panel.title, goal, groups))
        shown.append(panel)
        if len(panels) < _MOST_PANELS and _needs_close_up(panel, result):
            shown.append(Panel(f"{panel.title}, the leaders", panel.curves, panel.view._replace(focus=True)))
    return shown, title_of(runs, groups)


def _needs_close_up(panel: Panel, result: Comparison) -> bool:
    is_ranked = panel.title == result.metric and result.outcome.kind != "incomparable"
    return is_ranked and has_closer_range(panel)
