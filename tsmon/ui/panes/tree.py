"""The table alone, as a tree that folds by directory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from tsmon.analysis.severity import worst_run
from tsmon.charts.spec import Line
from tsmon.model.run import Run
from tsmon.present import labels
from tsmon.present.columns import COLUMNS, NAME, Column
from tsmon.present.lines import ACCENT, GAP, Block, Zone, dim, fit, fitting, gap, rule, text, wrap
from tsmon.present.table import fit_columns
from tsmon.text import cells_of, count, printable
from tsmon.ui.panes.overview import FINDINGS, STATUS
from tsmon.ui.panes.pane import Extent, Pane, Placement, View, Viewport, stacked
from tsmon.ui.panes.run_table import GUTTER, cells_after_name, gutter, short_label, title_row
from tsmon.ui.rows import TreeRow
from tsmon.ui.selection import Selection

_INDENT = 2
_TALL = 14  # rows, from which the selected run is described below the tree


def _place(selection: Selection, width: int, height: int) -> Placement:
    """The space below the tree has a fixed height, so that the tree does not jump as one moves in it."""
    below = 3 if height >= _TALL else 0
    if selection.tree_row.folds:
        return stacked(width, (TREE, height - below), (FOLDER, below))
    return stacked(width, (TREE, height - below), (STATUS, min(below, 1)), (FINDINGS, below - 1))


def _extent(selection: Selection, viewport: Viewport) -> Extent:
    return Extent(len(selection.tree), viewport.height - 1, selection.tree_index)


def _draw(selection: Selection, viewport: Viewport) -> Block:
    rows, width = selection.tree, viewport.width
    widths = selection.memo(
        "tree columns",
        (selection.table, rows, selection.choices.sort, width),
        lambda: _widths(selection, width),
    )
    visible = _extent(selection, viewport).in_view(viewport.top)
    titles = title_row(selection, widths, visible, len(rows))
    lines, zones = [*titles.lines], [*titles.zones]
    siblings = selection.memo("siblings", rows, lambda: _siblings(rows))
    for index in visible:
        row, selected = rows[index], index == selection.tree_index
        label = short_label(selection, *siblings[index], max(widths[NAME] - _INDENT * (row.depth + 1) - 1, 1))
        colour, run = ACCENT if selected else None, row.runs[0]
        if row.folds:
            start = labels.pointer(selected, True) + gap(GUTTER - 1)
            name = dim("▾ " if row.is_open else "▸ ") + text(f"{label}/", colour, bold=True)
            rest = _folder_summary(row.runs, width - GUTTER - widths[NAME] - GAP - 1)
        else:
            start = gutter(selection, run, selected)
            name = gap(_INDENT) + text(label, colour, dim=run.hidden, bold=selected)
            rest = cells_after_name(selection, run, widths, selected)
        zones.append(Zone(0, len(lines), width, 1, "row", row.key))
        lines.append(start + fit(gap(_INDENT * row.depth) + name, widths[NAME]) + gap(GAP) + rest)
    return Block(lines, zones)


def _widths(selection: Selection, width: int) -> Mapping[Column, int]:
    """Names get room sooner than in the overview, as finding a run is what this view is for."""
    longest = max(_INDENT * (row.depth + 1) + cells_of(printable(row.label)) + 1 for row in selection.tree)
    name = NAME._replace(
        widths=lambda _: {0: min(longest, width * 2 // 5), 160: min(longest, 48), 250: longest}
    )
    columns = (name, *COLUMNS[1:], *selection.param_columns(selection.listed))
    fitted = fit_columns(selection.table, columns, selection.choices.sort, width - GUTTER - 1)
    return {NAME if column is name else column: cells for column, cells in fitted.items()}


def _siblings(rows: Sequence[TreeRow]) -> list[tuple[list[str], int]]:
    """For each row, the labels in its folder and its place among them."""
    folders: list[list[str]] = [[]]  # those that are open above the row
    places = []
    for row in rows:
        folders[row.depth + 1 :] = [[]]
        places.append((folders[row.depth], len(folders[row.depth])))
        folders[row.depth].append(row.label)
    return places


def _folder_summary(runs: Sequence[Run], width: int) -> Line:
    worst = worst_run(runs)
    statuses = labels.status_counts(Counter(map(labels.status_word, runs)))
    return fitting(
        [dim(count(len(runs), "run")), labels.flag(worst) if worst else (), *statuses], gap(2), width
    )


def _draw_folder(selection: Selection, viewport: Viewport) -> Block:
    folder = selection.tree_row
    lines = [rule(text(f"{folder.label}/", bold=True), (), viewport.width)]
    if worst := worst_run(folder.runs):
        name = text(f"{worst.path.removeprefix(folder.key)}: ", bold=True)
        note = labels.notes(worst, remarks=False)[0]
        lines += [
            gap(1) + line for line in wrap(note[:1] + name + note[1:], viewport.width - 2, indent=2, most=2)
        ]
    return Block(lines)


TREE = Pane(_draw, _extent, "runs")
FOLDER = Pane(_draw_folder)
TREE_VIEW = View(
    (TREE, FOLDER, STATUS, FINDINGS),
    _place,
    lists=("runs",),
    hints="back filter note hide mark details sort comparison palette",
    over=("overview",),
)
