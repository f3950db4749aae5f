"""The run table: as many columns as the width allows, and only the rows in view."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import partial

from tsmon.charts.names import shorten
from tsmon.charts.spec import Line
from tsmon.model.run import Run
from tsmon.present import labels
from tsmon.present.columns import COLUMNS, NAME, STATE, TREND, VALUE, Column
from tsmon.present.lines import ACCENT, GAP, Block, Zone, dim, fit, gap, join, part_of, text, width_of
from tsmon.present.table import fit_columns
from tsmon.ui.panes.pane import Extent, Pane, Viewport
from tsmon.ui.selection import Selection

_ALL_TOGETHER = 256  # up to this many names are shortened together
_BLOCK = 64  # more are shortened in blocks of this size, as thousands at once would delay a key
GUTTER = 3  # the pointer, the mark and a space


def short_label(selection: Selection, names: Sequence[str], index: int, width: int) -> str:
    """Names are shortened with their neighbours, so that each keeps what tells it from the others."""
    size = _ALL_TOGETHER if len(names) <= _ALL_TOGETHER else _BLOCK
    start = index - index % size
    block = names[start : start + size]
    short = selection.memo(("names", width, start, block[0]), block, lambda: shorten(block, width))
    return short[index - start]


def short_name(selection: Selection, run: Run, width: int) -> str:
    """The run's name, shortened so that it still differs from those of the other selectable runs."""
    runs = selection.selectable
    names = selection.memo("sorted names", runs, lambda: sorted(run.name for run in runs))
    return short_label(selection, names, bisect_left(names, run.name), width)


def _extent(selection: Selection, viewport: Viewport, titled: bool) -> Extent:
    runs = selection.selectable
    return Extent(len(runs), viewport.height - titled, runs.index(selection.run))


def _draw(selection: Selection, viewport: Viewport, titled: bool) -> Block:
    table, choices, runs = selection.table, selection.choices, selection.listed
    widths = selection.memo(
        "columns",
        (table, choices.sort, viewport.width),
        lambda: fit_columns(
            table, (*COLUMNS, *selection.param_columns(runs)), choices.sort, viewport.width - GUTTER - 1
        ),
    )
    visible = _extent(selection, viewport, titled).in_view(viewport.top)
    titles = title_row(selection, widths, visible, len(runs)) if titled else Block()
    lines, zones = [*titles.lines], [*titles.zones]
    for run in runs[visible.start : visible.stop]:
        selected = run is selection.selected
        label = short_name(selection, run, widths[NAME])
        name = fit(text(label, ACCENT if selected else None, run.hidden, selected), widths[NAME] + GAP)
        zones += [
            Zone(0, len(lines), GUTTER, 1, "mark", run.path),
            Zone(0, len(lines), viewport.width, 1, "run", run.path),
        ]
        lines.append(
            gutter(selection, run, selected) + name + cells_after_name(selection, run, widths, selected)
        )
    return Block(lines, zones)


def gutter(selection: Selection, run: Run, selected: bool) -> Line:
    place = selection.choices.marks.get(run.path)
    mark = gap(1) if place is None else labels.swatch(place, selection.capabilities)
    return labels.pointer(selected, selection.choices.focus == "runs") + mark + gap(1)


def title_row(selection: Selection, widths: Mapping[Column, int], visible: range, total: int) -> Block:
    part = part_of(visible, total)
    titles = (f"run {part}", part, f"{visible.stop}/{total}") if len(visible) < total else ()
    first = next((title for title in titles if len(title) <= widths[NAME]), "run")
    zones, x = [], GUTTER
    for column, cells in widths.items():
        zones.append(Zone(x, 0, cells, 1, "sort", (VALUE if column is TREND else column).name))
        x += cells + GAP
    return Block([_titles(selection, widths, first)], zones)


def cells_after_name(selection: Selection, run: Run, widths: Mapping[Column, int], selected: bool) -> Line:
    def cell(column: Column) -> Line:
        line = column.cell(selection.table, run, widths[column])
        if selected and column is TREND:
            line = tuple(piece._replace(dim=False) for piece in line)
        return fit(line, widths[column], column.right)

    inputs = (selection.table, widths, selected)
    return selection.memo(("row", run.path), inputs, lambda: join(map(cell, list(widths)[1:]), gap(GAP)))


def _titles(selection: Selection, widths: Mapping[Column, int], first: str) -> Line:
    choices = selection.choices
    line = gap(GUTTER)
    for column, cells in widths.items():
        title = first if column is NAME else column.title(selection.table, cells)
        if column.name == choices.sort and (column is not STATE or choices.reverse):
            words, arrow = text(title, ACCENT), text("▴" if choices.reverse else "▾", ACCENT)
            inside = not column.right and width_of(words) < cells
            line += fit(words + arrow, cells + 1) if inside else fit(words, cells, column.right) + arrow
            line += gap(GAP - 1)
        else:
            line += fit(dim(title), cells, column.right) + gap(GAP)
    return line[:-1]


RUN_TABLE = Pane(partial(_draw, titled=True), partial(_extent, titled=True), "runs")
UNTITLED_RUN_TABLE = Pane(partial(_draw, titled=False), partial(_extent, titled=False), "runs")
