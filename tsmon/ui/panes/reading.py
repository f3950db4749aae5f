"""What the pages of console output and of samples share: a title, a footer, and wrapping long text."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from tsmon.charts.spec import Line
from tsmon.model.run import Run
from tsmon.present import labels
from tsmon.present.lines import (
    ACCENT,
    YELLOW,
    Block,
    Zone,
    dim,
    gap,
    plain,
    screen_text,
    sized,
    spread,
    text,
    width_of,
    wrap,
)

_PROBLEM_LINES = 3


class Hint(NamedTuple):
    keys: str
    does: str
    action: str  # what a click on it runs


_ALWAYS = Hint("esc", "back", "back"), Hint("?", "help", "app.help"), Hint("q", "quit", "app.quit")


def title(view: str, run: Run, now: float, width: int) -> Line:
    left = text(f" {view}  ", ACCENT, bold=True) + text(run.name, bold=True)
    return spread(left, labels.state(run, now, in_full=width >= 70), width - 1)


def problem_lines(problem: str | None, width: int) -> list[Line]:
    if not problem:
        return []
    return wrap(text(f" ! {problem}", YELLOW), width - 1, indent=3, most=_PROBLEM_LINES)


def tail_of(words: str, most: int) -> str:
    return words if len(words) <= most else f"…{words[len(words) - max(most - 1, 0) :]}"


def footer(hints: Sequence[Hint], width: int, note: Line = ()) -> Block:
    """As many hints as fit, the earlier first, and always help and the ways out. A note comes first."""

    def shown(hint: Hint) -> Line:
        return gap(1) + text(hint.keys, ACCENT) + dim(f" {hint.does}") + gap(1)

    line = gap(1) + note + gap(1) if note else ()
    room = width - sum(width_of(shown(hint)) for hint in _ALWAYS)
    zones = []
    for hint in (*hints, *_ALWAYS):
        cells = width_of(shown(hint))
        if width_of(line) + cells <= (width if hint in _ALWAYS else room):
            zones.append(Zone(width_of(line), 0, cells, 1, "action", hint.action))
            line += shown(hint)
    return Block([line], zones)


def page(head: Sequence[Line], body: Block, foot: Block, width: int, height: int) -> Block:
    """The body fills what the head and the one line of the foot leave."""
    body = sized(body, height - len(head) - 1)
    zones = [zone._replace(y=zone.y + len(head)) for zone in body.zones]
    zones += [zone._replace(y=height - 1) for zone in foot.zones]
    return Block([*head, *body.lines, *foot.lines], [*zones, Zone(0, 0, width, height, "page")])


@lru_cache(1024)
def rows_of(words: str, width: int, indent: int = 0) -> tuple[tuple[int, str], ...]:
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
