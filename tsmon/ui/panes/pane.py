"""What a pane and a view are."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from tsmon.present.lines import Block
from tsmon.ui.selection import Selection


class Rect(NamedTuple):
    x: int
    y: int
    width: int
    height: int


class Viewport(NamedTuple):
    width: int
    height: int
    top: int = 0  # the first row of a scrolled list


class Extent(NamedTuple):
    """How long a list is, and how much of it fits."""

    total: int
    room: int  # how many fit
    current: int | None = None  # the one that must be in view
    across: int = 1  # items in a row

    def in_view(self, top: int) -> range:
        """Scrolled from `top` just far enough to show the current row, and not past the end."""
        room = max(self.room, 0)
        if self.current is not None:
            top = min(max(top, self.current - room + 1), self.current)
        top = max(min(top, self.total - room), 0)
        return range(top, min(top + room, self.total))


@dataclass(frozen=True, eq=False)
class Pane:
    """A part of the screen, as pure functions. A widget shows it, and keeps its scroll position."""

    draw: Callable[[Selection, Viewport], Block]
    extent: Callable[[Selection, Viewport], Extent] = lambda _, viewport: Extent(0, viewport.height)
    shows: str | None = None  # if it scrolls, the name of its list in `Choices.focus`

    def block(self, selection: Selection, viewport: Viewport) -> Block:
        """What `draw` gives, drawn once for each selection."""
        if (self, viewport) not in selection.blocks:
            selection.blocks[self, viewport] = self.draw(selection, viewport)
        return selection.blocks[self, viewport]


Placement: TypeAlias = "dict[Pane, Rect]"


class View(NamedTuple):
    """What fills the screen between the header and the footer."""

    panes: tuple[Pane, ...]
    place: Callable[[Selection, int, int], Placement]  # those to show now, within a width and a height
    lists: tuple[str, ...]  # what Tab goes through; the first has the focus on opening
    hints: str  # the footer's actions, the most useful first, since a narrow footer drops the last
    over: tuple[str, ...] = ("overview", "tree", "comparison", "grid")  # the views that stay open beneath it


def stacked(width: int, *heights: tuple[Pane | None, int], top: int = 0) -> Placement:
    """Panes one below the other. None leaves blank rows."""
    placement = {}
    for pane, height in heights:
        if pane and height > 0:
            placement[pane] = Rect(0, top, width, height)
        top += max(height, 0)
    return placement
