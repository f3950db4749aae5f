"""The comparison view: the verdict, the overlay, the ranking, and the parameters that differ."""

from __future__ import annotations

from tsmon.analysis.comparison.outlook import stop_advice
from tsmon.charts.spec import Line
from tsmon.present.lines import YELLOW, Block, clip, dim, gap, rule, text, wrap
from tsmon.text import cells_of
from tsmon.ui.panes.chart import CHART, options
from tsmon.ui.panes.comparing.differences import DIFFERENCES, differing_keys
from tsmon.ui.panes.comparing.ranking import RANKING
from tsmon.ui.panes.pane import Pane, Placement, View, Viewport, stacked
from tsmon.ui.panes.run_table import short_name
from tsmon.ui.selection import Selection

_LEAST_CHART = 5  # rows; with fewer, the ranking gets them
_NARROW = 50  # cells
_TALL = 16  # rows, from which the parameters are shown unasked
_ROOMY = 32  # rows, from which blank lines can be spared


def _place(selection: Selection, width: int, height: int) -> Placement:
    top = verdict_height(selection, width, height)
    rest, runs = height - top, len(selection.rank_rows)
    on_params = selection.choices.focus == "params"
    param_rows = param_height = 0
    if on_params or height >= _TALL:
        param_rows = min(len(differing_keys(selection)), rest // 2 if on_params else rest // 6)
        param_height = 1 + (param_rows and param_rows + 1)
    ranking_rows = min(runs, max(rest // (5 if param_rows > rest // 6 else 3) - 1, 2))
    air = int(height >= _ROOMY)
    chart = rest - param_height - ranking_rows - 1 - 2 * air
    if chart < _LEAST_CHART:
        ranking_rows, chart = min(runs, max(rest - param_height - 1, 0)), 0
    placement = stacked(
        width,
        (VERDICT, top),
        (None, chart + air),
        (RANKING, ranking_rows + 1),
        (None, air),
        (DIFFERENCES, param_height),
    )
    return placement | stacked(width - 1, (CHART, chart), top=top)


def verdict_height(selection: Selection, width: int, height: int) -> int:
    return min(len(_verdict_lines(selection, width)), 2 + (width < 60) + height // 6) + 1


def _verdict_lines(selection: Selection, width: int) -> list[Line]:
    lines = wrap(text(_verdict(selection, width), bold=True), width - 2, most=3)
    if advice := stop_advice(selection.comparison):
        lines += wrap(text(advice, YELLOW), width - 2, most=2)
    for warning in selection.comparison.warnings:
        lines += wrap(text(f"! {warning}", YELLOW), width - 2, indent=2, most=2)
    return [gap(1) + line for line in lines]


def _verdict(selection: Selection, width: int) -> str:
    """With long names cut, or they would push the figures off its end."""
    verdict, room = selection.comparison.verdict, max(width // 3, 20)
    for run in selection.selectable[:2]:
        if cells_of(run.name) > room and cells_of(verdict) > width - 2 and run.name in verdict:
            verdict = verdict.replace(run.name, short_name(selection, run, room), 1)
    return verdict


def _draw_verdict(selection: Selection, viewport: Viewport) -> Block:
    comparison = selection.comparison
    way = dim(f", {'lower' if comparison.goal == 'min' else 'higher'} is better")
    shared = dim(f" · {comparison.shared_name}" if comparison.shared_name else "")
    chosen = options(selection) if selection.choices.view == "comparison" else ()
    if viewport.width < _NARROW and not selection.choices.log_y:
        chosen = ()  # they would cut the metric, on a screen that seldom has room for the chart
    if selection.awaits_ranking:
        chosen = text(f"ranking on {selection.ranking_metric}…", YELLOW)
    title = rule(text(comparison.metric, bold=True) + way + shared, chosen, viewport.width)
    lines, room = _verdict_lines(selection, viewport.width), viewport.height - 1
    if 0 < room < len(lines):
        lines[room - 1] = clip(lines[room - 1] + dim(" …"), viewport.width)
    return Block([*lines[:room], title])


VERDICT = Pane(_draw_verdict)
COMPARISON = View(
    _place,
    lists=("runs", "params"),
    hints="back group sweep next_metric reset baseline direction axis right log_y best_path",
    over=("overview", "tree"),
)
