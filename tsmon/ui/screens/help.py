"""The help: a dialog with the table of keys, the filter's language, and the signs on the screen."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.screen import ModalScreen
from textual.scroll_view import ScrollView
from textual.strip import Strip

from tsmon.charts.spec import Line
from tsmon.present.lines import ACCENT, Block, fit, gap, text, tiled
from tsmon.ui import keys
from tsmon.ui.keys import KeyTable
from tsmon.ui.widgets import strip_of

_SCROLLING = {
    "up": "scroll_up",
    "down": "scroll_down",
    "first": "scroll_home",
    "last": "scroll_end",
    "page_up": "page_up",
    "page_down": "page_down",
}
_COLUMN_WIDTH = 38  # two fit in a dialog of 80 cells
_KEY_WIDTH = 10
_SIGNS = (
    ("★", "the best value"),
    ("×", "NaN or infinite"),
    ("✗ ! ·", "error, warning, note"),
    ("i", "a note, on the x axis"),
    ("↻", "training was resumed"),
    ("↑ ↓", "beyond a clipped chart"),
    ("~", "an estimated step"),
    ("?", "where a run may end"),
    ("≈", "a noisy curve's level"),
)
_FILTERS = (
    ("lora", "name contains it"),
    ("running", "status, finding or tag"),
    ("lr>1e-4", "parameter or last value"),
    ("age<2d", "written since then"),
    ("a|b lr-*", "either; a pattern"),
    ("hidden", "the hidden runs"),
    ("!finished", "the opposite"),
)


class HelpText(ScrollView, can_focus=True, inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(keys.ACTIONS[name].keys, does) for name, does in _SCROLLING.items()
    ]
    BORDER_TITLE = "help"

    def __init__(self, table: KeyTable) -> None:
        super().__init__()
        self._lines_for = cache(partial(_help_lines, table))

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self._lines_for(width))

    def on_mount(self) -> None:
        self.watch(self, "scroll_y", self._point_to_more)

    def on_resize(self) -> None:
        self.virtual_size = Size(self.size.width, len(self._lines_for(self.size.width)))
        self._point_to_more()

    def _point_to_more(self) -> None:
        arrows = ["↑"] * (self.scroll_y > 0) + ["↓"] * (self.scroll_y < self.max_scroll_y)
        self.border_subtitle = f"{' '.join(arrows)} more · esc closes" if arrows else "esc closes"

    def render_line(self, y: int) -> Strip:
        lines, row = self._lines_for(self.size.width), y + self.scroll_offset.y
        return strip_of(lines[row] if row < len(lines) else (), self.size.width)


class HelpScreen(ModalScreen[keys.Action | None], inherit_bindings=False):
    """Any listed key closes it. That key's action is the result, so that it can be tried from the list."""

    def __init__(self, table: KeyTable) -> None:
        super().__init__()
        self._table = table

    def compose(self) -> ComposeResult:
        yield HelpText(self._table)

    def on_key(self, event: events.Key) -> None:
        for action in keys.actions_of(self._table):
            if action.name not in _SCROLLING and {event.key, event.character} & {*action.keys.split(",")}:
                event.stop()
                self.dismiss(None if action.name in ("back", "help") else action)

    def on_click(self, event: events.Click) -> None:
        if event.widget is self:
            self.dismiss(None)


def _help_lines(table: KeyTable, width: int) -> Sequence[Line]:
    sections = [_section(title, ((row.keys, row.does) for row in rows)) for title, rows in table.items()]
    if table is keys.VIEW_KEYS:
        sections += [_section("Filters", _FILTERS), _section("Signs", _SIGNS)]
    columns: list[list[Line]] = [[] for _ in range(min(max(width // _COLUMN_WIDTH, 1), len(sections)))]
    for section in sections:
        min(columns, key=len).extend(section)
    return tiled([Block(column[:-1]) for column in columns], len(columns), width // len(columns)).lines


def _section(title: str, rows: Iterable[tuple[str, str]]) -> list[Line]:
    lines = [fit(text(key, ACCENT), _KEY_WIDTH - 1) + gap(1) + text(does) for key, does in rows]
    return [text(title, bold=True), *lines, ()]
