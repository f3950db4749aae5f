"""What the two pages, console output and samples, share: a title, a footer, and wrapping long text."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from tsmon.charts.spec import Line
from tsmon.model.run import Run
from tsmon.present import labels
from tsmon.present.lines import (
    ACCENT,
    YELLOW,
    Block,
    Zone,
    plain,
    screen_text,
    sized,
    spread,
    text,
    wrap,
)
from tsmon.ui.panes.footer import Hint, hint_line

_PROBLEM_LINES = 3


def title(name: str, run: Run, now: float, width: int) -> Line:
    left = text(f" {name}  ", ACCENT, bold=True) + text(run.name, bold=True)
    return spread(left, labels.state(run, now, in_full=width >= 70), width - 1)


def problem_lines(problem: str | None, width: int) -> list[Line]:
    if not problem:
        return []
    return wrap(text(f" ! {problem}", YELLOW), width - 1, indent=3, most=_PROBLEM_LINES)


def framed(
    head: Sequence[Line], body: Block, hints: Sequence[Hint], width: int, height: int, note: Line = ()
) -> Block:
    """The body fills the rows between the head and the footer."""
    foot = hint_line(tuple(hints), "back help quit", width, note)
    body = sized(body, height - len(head) - 1)
    zones = [zone._replace(y=zone.y + len(head)) for zone in body.zones]
    zones += [zone._replace(y=height - 1) for zone in foot.zones]
    return Block([*head, *body.lines, *foot.lines], [*zones, Zone(0, 0, width, height, "page")])


@lru_cache(1024)
def wrapped_rows(words: str, width: int, indent: int = 0) -> tuple[tuple[int, str], ...]:
    """One line of any length, wrapped: each row's printable text, and where in the whole it starts."""
    words, at = screen_text(words), 0
    rows: list[tuple[int, str]] = []
    while True:
        room = max(width - (indent if rows else 0), 4)
        row = plain(wrap(text(words[at : at + 2 * room]), room, most=2)[0])
        if row.strip() or not rows:
            rows.append((at, row))
        at += len(row) + words.startswith(" ", at + len(row))
        if at >= len(words):
            return tuple(rows)
