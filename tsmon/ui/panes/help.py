"""The text of the help: the table of keys, the filter's language, and the signs on the screen."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache

from tsmon.charts.spec import Line
from tsmon.present.lines import ACCENT, Block, beside, fit, gap, text
from tsmon.ui.keys import GROUPS, READING_GROUPS

COLUMN_WIDTH = 38  # two fit in a dialog of 80 cells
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


@lru_cache(4)
def help_lines(width: int, reading: str | None = None) -> Sequence[Line]:
    """Of the views, or of the screen that covers them."""
    groups = READING_GROUPS[reading] if reading else GROUPS
    sections = [_section(title, ((row.keys, row.does) for row in rows)) for title, rows in groups.items()]
    if not reading:
        sections += [_section("Filters", _FILTERS), _section("Signs", _SIGNS)]
    columns: list[list[Line]] = [[] for _ in range(min(max(width // COLUMN_WIDTH, 1), len(sections)))]
    for section in sections:
        min(columns, key=len).extend(section)
    page = Block()
    for index, column in enumerate(columns):
        page = beside(page, index * (width // len(columns)), Block(column[:-1]))
    return page.lines


def _section(title: str, rows: Iterable[tuple[str, str]]) -> list[Line]:
    lines = [fit(text(keys, ACCENT), _KEY_WIDTH - 1) + gap(1) + text(does) for keys, does in rows]
    return [text(title, bold=True), *lines, ()]
