"""The one table of keys. Dispatch, the footer, the help screen and the manual all come from it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tsmon.ui.state import ViewName


class Keys(NamedTuple):
    shown: str
    does: str
    actions: Mapping[str, str]  # from an action of `Controls` to its keys, by character or Textual's name


GROUPS: dict[str, tuple[Keys, ...]] = {
    "Move": (
        Keys("↑ ↓ k j", "move in the focused list", {"up": "up k", "down": "down j"}),
        Keys("g G", "first, last", {"first": "g home", "last": "G end"}),
        Keys("PgUp PgDn", "a page up, down", {"page_up": "pageup", "page_down": "pagedown"}),
        Keys("Tab", "next pane", {"next_pane": "tab shift+tab"}),
        Keys("[ ]", "previous, next metric", {"previous_metric": "[", "next_metric": "]"}),
    ),
    "Runs": (
        Keys("Space", "mark a run, to overlay it", {"mark": "space"}),
        Keys("a", "mark all listed, or none", {"mark_all": "a"}),
        Keys("b", "make it the baseline", {"baseline": "b"}),
        Keys("/", "filter the focused list", {"filter": "/"}),
        Keys("s S", "next sort order, reverse", {"sort": "s", "reverse": "S"}),
        Keys("p", "copy best checkpoint's path", {"best_path": "p"}),
        Keys("r", "rescan", {"rescan": "r"}),
    ),
    "Views": (
        Keys("c", "comparison", {"comparison": "c"}),
        Keys("m", "grid of all metrics", {"grid": "m"}),
        Keys("Enter", "details of the run", {"details": "enter"}),
        Keys("f", "chart full screen", {"chart": "f"}),
        Keys("?", "help", {"help": "? f1"}),
        Keys("Esc", "back", {"back": "escape"}),
    ),
    "Chart": (
        Keys("← → h l", "cursor; pans at the edge", {"left": "left h", "right": "right l"}),
        Keys("+ -", "zoom in, out", {"zoom_in": "+ =", "zoom_out": "- _"}),
        Keys("0", "reset cursor and zoom", {"reset": "0"}),
        Keys("y", "log scale", {"log_y": "y"}),
        Keys("e", "smoothing strength", {"smoothing": "e"}),
        Keys("o", "clip outliers", {"clip": "o"}),
        Keys("x", "x: step, epoch, time, tokens", {"axis": "x"}),
        Keys("d", "flip the good direction", {"direction": "d"}),
    ),
    "Terminal": (
        Keys("Ctrl-L", "redraw the screen", {"redraw": "ctrl+l"}),
        Keys("Ctrl-Z", "suspend", {"suspend": "ctrl+z"}),
        Keys("q Ctrl-C", "quit", {"quit": "q ctrl+c"}),
    ),
}

_ROWS = [row for rows in GROUPS.values() for row in rows]
ACTIONS = {key: action for row in _ROWS for action, keys in row.actions.items() for key in keys.split()}

_WORDS = {
    "mark": "mark",
    "comparison": "compare",
    "grid": "metrics",
    "details": "details",
    "filter": "filter",
    "sort": "sort",
    "next_metric": "metric",
    "next_pane": "pane",
    "chart": "full screen",
    "right": "cursor",
    "down": "move",
    "zoom_in": "zoom",
    "log_y": "log",
    "smoothing": "smooth",
    "clip": "clip",
    "axis": "axis",
    "baseline": "baseline",
    "direction": "direction",
    "best_path": "best path",
    "rescan": "rescan",
    "back": "back",
    "help": "help",
    "quit": "quit",
}
# The most useful first, since a narrow footer drops the last.
_FOOTERS: dict[ViewName, str] = {
    "overview": "mark comparison grid details filter next_metric sort chart right log_y smoothing best_path",
    "comparison": "back next_metric baseline direction clip axis right log_y smoothing next_pane best_path",
    "grid": "back chart filter log_y smoothing clip axis",
    "chart": "back right zoom_in log_y smoothing clip axis next_metric",
    "details": "back filter next_pane best_path down",
    "help": "back down",
}
ALWAYS = ("help", "quit")


class Hint(NamedTuple):
    key: str
    word: str
    action: str


def hint(action: str) -> Hint:
    """A pair such as `[ ]` is shown whole; of other rows, the first key is enough."""
    row = next(row for row in _ROWS if action in row.actions)
    keys = row.shown.split()[: len(row.actions)]
    return Hint(" ".join(key.lower() if len(key) > 1 else key for key in keys), _WORDS[action], action)


def hints(view: ViewName, has_run: bool) -> list[Hint]:
    actions = _FOOTERS[view] if has_run or view == "help" else "rescan" if view == "overview" else "back"
    return [hint(action) for action in actions.split()]


def manual_table() -> str:
    """The table in docs/monitor.md."""
    rows = [f"| {' '.join(f'`{key}`' for key in row.shown.split())} | {row.does} |" for row in _ROWS]
    return "\n".join(["| Keys | Do |", "|---|---|", *rows])
