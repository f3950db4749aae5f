"""A whole screen: the header, notices about PATHs, the current view and the footer."""

from __future__ import annotations

from tsmon.charts.spec import Line
from tsmon.present.lines import fit, width_of
from tsmon.ui.panes.footer import FILTER_FIELD, FILTER_PROMPT, FILTER_TALLY, footer_of, tally
from tsmon.ui.panes.header import EMPTY, HEADER, TOO_SMALL, header_lines
from tsmon.ui.panes.pane import Placement, Rect, View, Viewport, stacked
from tsmon.ui.selection import Selection

_SMALLEST = (24, 6)  # designed for 40x10 and up; a little less still shows something true


def place(view: View, selection: Selection, width: int, height: int) -> Placement:
    """Where each pane goes. Those that are left out are hidden."""
    if width < _SMALLEST[0] or height < _SMALLEST[1]:
        return stacked(width, (TOO_SMALL, height))
    top = len(header_lines(selection, width, most=1 + height // 8))
    room = height - top - 1
    body = stacked(width, (EMPTY, room)) if selection.selected is None else view.place(selection, width, room)
    return {
        HEADER: Rect(0, 0, width, top),
        **{
            pane: rect._replace(y=top + rect.y, height=min(rect.height, room - rect.y))
            for pane, rect in body.items()
            if rect.y < room
        },
        **_place_footer(view, selection, width, height - 1),
    }


def _place_footer(view: View, selection: Selection, width: int, y: int) -> Placement:
    if not selection.choices.typing:
        return {footer_of(view): Rect(0, y, width, 1)}
    right = width_of(tally(selection, width // 2)) + 2
    return {
        FILTER_PROMPT: Rect(0, y, 2, 1),
        FILTER_FIELD: Rect(2, y, width - 2 - right, 1),
        FILTER_TALLY: Rect(width - right, y, right, 1),
    }


def first_frame(view: View, selection: Selection, width: int, height: int) -> list[Line]:
    """What the widgets will show, put together without Textual, whose import takes longer than this."""
    lines: list[Line] = [()] * height
    for pane, rect in sorted(place(view, selection, width, height).items(), key=lambda item: item[1].x):
        block = pane.draw(selection, Viewport(rect.width, rect.height))
        for y, line in enumerate(block.lines[: rect.height], rect.y):
            lines[y] = fit(lines[y], rect.x) + fit(line, rect.width)
    return lines
