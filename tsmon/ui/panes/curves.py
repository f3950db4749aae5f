"""Which curves a chart has: the charted runs', the pinned metrics', or a comparison's groups'."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tsmon.charts.curves import curves_for, curves_together
from tsmon.charts.spec import Curve
from tsmon.text import printable
from tsmon.ui.selection import Selection

if TYPE_CHECKING:
    from tsmon.present.ranking import RankRow

_MOST_CURVES = 64
_FIRST_CURVES = 16  # of more, these and the selected one are drawn; the rest would only fill the chart
CROWD = 8  # curves; beyond this, colours are hard to tell apart


def shown_metrics(selection: Selection, metric: str) -> list[str]:
    """Pinned metrics join the chosen one, except in the grid and the comparison."""
    if selection.comparing or selection.choices.view == "grid":
        return [metric]
    return [
        name for name in dict.fromkeys((*selection.choices.pinned, metric)) if name in selection.all_metrics
    ]


def curves_of(selection: Selection, metric: str) -> list[Curve]:
    runs, axis, (_, light, ascii, _) = selection.charted, selection.axis, selection.capabilities
    colours = selection.colours if len(runs) > 1 else None
    goal = selection.goal(metric) if metric in selection.choices.flipped else None
    metrics = shown_metrics(selection, metric)
    rows = _drawn_rows(selection) if selection.comparing and len(runs) > 1 else None
    if rows is None and (limit := curve_limit(selection)):
        runs = list(dict.fromkeys([*runs[:limit], selection.run]))

    def curves() -> list[Curve]:
        if rows is not None:
            from tsmon.ui.panes.rank_curves import curve_of_row  # the first frame does without

            return [
                curve for row in rows if not row.is_open and (curve := curve_of_row(selection, row, metric))
            ]
        if len(metrics) > 1:
            return curves_together(runs, metrics, axis, light, ascii)
        return curves_for(runs, metric, axis, colours, light, ascii, goal)

    return selection.memo(
        ("curves", metric), (runs, rows, metrics, colours, light, ascii, axis, goal), curves
    )


def _drawn_rows(selection: Selection) -> list[RankRow]:
    rows = selection.rank_rows[: curve_limit(selection)]
    return rows + [selection.rank_row] * (selection.rank_index >= len(rows))


def curve_limit(selection: Selection) -> int | None:
    """How many are drawn, if not all."""
    wanted = selection.rank_rows if selection.comparing else selection.charted
    return _FIRST_CURVES if len(wanted) > _MOST_CURVES else None


def layered(selection: Selection, curves: Sequence[Curve]) -> list[Curve]:
    """The selected run on top, and a comparison's leader next. In a crowd, the rest are then dim."""
    layers = {printable(selection.run.name): 2}
    if selection.comparing:
        layers = {printable(selection.rank_rows[0].label): 1, printable(selection.rank_row.label): 2}
    return [curve._replace(layer=layers[curve.label]) if curve.label in layers else curve for curve in curves]
