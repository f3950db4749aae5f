"""The curve that stands for a row of the comparison."""

from __future__ import annotations

from tsmon.analysis.comparison.curves import group_curve
from tsmon.analysis.comparison.result import Excluded, Group, RankedRun
from tsmon.analysis.metrics import is_evaluation
from tsmon.charts.curves import run_curve
from tsmon.charts.palette import run_colour, run_symbol
from tsmon.charts.spec import Curve, ExpectedRange
from tsmon.present.ranking import RankRow
from tsmon.text import printable
from tsmon.ui.selection import Selection


def curve_of_row(selection: Selection, row: RankRow, metric: str | None = None) -> Curve | None:
    """A group's mean with its band, or a run's curve with the range in which it may end."""
    comparison, axis, (_, light, ascii, _) = selection.comparison, selection.axis, selection.capabilities
    metric = metric or comparison.metric
    place, goal = selection.colours[row.run.path], selection.goal(metric)
    if isinstance(row.item, Excluded) and metric == comparison.metric:
        return None
    if isinstance(row.item, Group) and len(row.runs) > 1:
        band = selection.memo(
            ("band", row.key, metric), (row.runs, axis), lambda: group_curve(row.runs, metric, axis)
        )
        style = run_colour(place, light), run_symbol(place, ascii)
        return band and Curve(
            printable(row.label),
            band.mean,
            *style,
            evaluation=is_evaluation(metric),
            goal=goal,
            band=(band.low, band.high),
        )
    curve = run_curve(row.run, metric, axis, place, light, ascii, goal)
    entry = row.item.runs[0] if isinstance(row.item, Group) else row.item
    outlook = entry.outlook if isinstance(entry, RankedRun) and metric == comparison.metric else None
    if curve and outlook and outlook.low is not None and outlook.high is not None and row.run.max_steps:
        curve = curve._replace(outlook=ExpectedRange(row.run.max_steps, outlook.low, outlook.high))
    return curve and curve._replace(label=printable(row.label))
