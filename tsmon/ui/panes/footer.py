"""The bottom line: hints at keys or, while a filter is typed, what stands beside its text field."""

from __future__ import annotations

from functools import cache, lru_cache

from tsmon.charts.spec import Line
from tsmon.model.run import Run
from tsmon.present.lines import ACCENT, YELLOW, Block, Zone, clip, dim, fitting, gap, text, width_of
from tsmon.present.query import matching_names
from tsmon.text import count
from tsmon.ui import keys
from tsmon.ui.panes.pane import Pane, View, Viewport
from tsmon.ui.selection import Selection

_ALWAYS = ("help", "quit")


@cache
def footer_of(view: View) -> Pane:
    def draw(selection: Selection, viewport: Viewport) -> Block:
        is_overview = selection.choices.view == "overview"
        actions = view.hints if selection.selected else "rescan" if is_overview else "back"
        if is_overview and (run := selection.selected):
            actions = f"{_suggested(run)} {actions}"
        return _hints(actions, viewport.width)

    return Pane(draw)


def _suggested(run: Run) -> str:
    """The view that is likeliest to explain what is wrong with this run."""
    return "output" if run.failure or run.ending else "samples" if "reward" in run.metrics else ""


@lru_cache(16)
def _hints(actions: str, width: int) -> Block:
    def hint(name: str) -> Line:
        return gap(1) + text(keys.hint_label(name), ACCENT) + dim(f" {keys.ACTIONS[name].hint}") + gap(1)

    room = width - sum(width_of(hint(name)) for name in _ALWAYS)
    line: Line = ()
    zones = []
    for name in (*actions.split(), *_ALWAYS):
        cells = width_of(hint(name))
        if name in _ALWAYS or width_of(line) + cells <= room:
            zones.append(Zone(width_of(line), 0, cells, 1, "action", name))
            line += hint(name)
    return Block([line], zones)


def tally(selection: Selection, width: int) -> Line:
    """How much the filter lets through."""
    focus = selection.choices.focus
    if focus == "runs" and selection.problem and selection.listed:  # else the empty view says it
        return clip(text(selection.problem, YELLOW), width)
    if focus == "runs":
        words = f"{len(selection.listed)} of {count(len(selection.unfiltered.runs), 'run')}"
    elif focus == "metrics":
        found = matching_names(selection.all_metrics, selection.choices.filter_of(focus))
        words = f"{len(found)} of {count(len(selection.all_metrics), 'metric')}"
    else:
        words = "parameters"  # their pane's title has the count
    return fitting([text(words, bold=True), dim("enter keeps, esc clears")], gap(2), width)


FILTER_PROMPT = Pane(lambda *_: Block([text(" /", ACCENT, bold=True)]))
FILTER_FIELD = Pane(lambda *_: Block())  # only a place: Textual's Input draws it
FILTER_TALLY = Pane(lambda selection, viewport: Block([gap(1) + tally(selection, viewport.width - 2)]))
