"""The comparison's table of the parameters that differ."""

from __future__ import annotations

from collections.abc import Sequence

from tsmon.charts.spec import Line
from tsmon.model.run import Run
from tsmon.present import labels
from tsmon.present.column import sample_of
from tsmon.present.lines import ACCENT, GAP, Block, Zone, dim, fit, gap, join, part_of, rule, text, width_of
from tsmon.present.query import matching_names
from tsmon.text import cells_of, count, printable
from tsmon.ui.panes.comparing.ranking import baseline_of
from tsmon.ui.panes.pane import Extent, Pane, Viewport
from tsmon.ui.panes.run_table import short_name
from tsmon.ui.selection import Selection

_CELL = (12, 30)  # the narrowest and widest column of values


def differing_keys(selection: Selection) -> list[str]:
    keys = matching_names(selection.comparison.params, selection.choices.filter_of("params"))
    return labels.key_params_first(keys)


def _extent(selection: Selection, viewport: Viewport) -> Extent:
    return Extent(len(differing_keys(selection)), viewport.height - 2)


def _draw(selection: Selection, viewport: Viewport) -> Block:
    comparison, keys = selection.comparison, differing_keys(selection)
    if differing := len(comparison.params):
        words = f"{count(differing, 'parameter')} differ{'s' * (differing == 1)}"
    else:
        words = (
            "no parameter differs"
            if comparison.equal_params
            else "no file tells their parameters; w reads those in the names"
        )
    if query := selection.choices.filter_of("params"):
        words += f", {len(keys)} with /{query}"
    visible = _extent(selection, viewport).in_view(viewport.top)
    focused = selection.choices.focus == "params"
    remarks = []
    if 0 < len(visible) < len(keys):
        remarks.append(part_of(visible, len(keys)) if focused else "tab for more")
    remarks += [f"{comparison.equal_params} equal"] * bool(comparison.equal_params)
    lines = [
        rule(text(words, ACCENT if focused else None, bold=True), dim(" · ".join(remarks)), viewport.width)
    ]
    if visible:
        lines += _table(selection, keys[visible.start : visible.stop], viewport.width)
    return Block(lines, [Zone(0, 0, viewport.width, len(lines), "list", "params")])


def _table(selection: Selection, keys: Sequence[str], width: int) -> list[Line]:
    """One column a run, paged to the selected one. Values equal to the baseline's are dim."""
    runs = [run for run in selection.selectable if run.params]
    ranked = baseline_of(selection)
    baseline = next((run for run in runs if ranked and run.path == ranked.path), runs[0])
    key_width = min(max(cells_of(printable(key)) for key in keys), width * 2 // 5)
    room = width - key_width - 2
    longest = max(cells_of(printable(run.name)) for run in sample_of(runs)) + 2
    needed = max(longest, *(width_of(labels.param(run, key)) for run in runs[:8] for key in keys))
    cell = max(min(needed, _CELL[1], max(room // len(runs) - GAP, _CELL[0])), 1)
    across = max(room // (cell + GAP), 1)
    page = runs.index(selection.run) // across if selection.run in runs else 0
    shown = [runs[index] for index in Extent(len(runs), across).in_view(page * across)]

    values = selection.comparison.params

    def value(run: Run, key: str) -> Line:
        same = run is not baseline and values[key].get(run.path) == values[key].get(baseline.path)
        return tuple(piece._replace(dim=piece.dim or same) for piece in labels.param(run, key))

    def row(label: Line, cells: Sequence[Line]) -> Line:
        return gap(1) + join([fit(label, key_width), *(fit(line, cell) for line in cells)], gap(GAP))

    part = dim(f"{len(shown)} of {len(runs)} runs") if len(shown) < len(runs) else ()
    titles = [
        labels.swatch(selection.colours[run.path], selection.capabilities)
        + dim(f" {short_name(selection, run, max(cell - 2, 1))}")
        for run in shown
    ]
    return [row(part, titles), *(row(text(key), [value(run, key) for run in shown]) for key in keys)]


DIFFERENCES = Pane(_draw, _extent)
