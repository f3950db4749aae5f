"""A Line API widget that shows one pane."""

from __future__ import annotations

from dataclasses import dataclass

from textual import events
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from tsmon.present.lines import Block, Zone
from tsmon.ui.panes.pane import Extent, Pane, Rect, Viewport
from tsmon.ui.selection import Selection
from tsmon.ui.styles import strip_of


class PaneWidget(Widget):
    """It keeps the pane's size and scroll position, and draws only when the compositor asks."""

    ALLOW_SELECT = False
    FOCUS_ON_CLICK = False

    @dataclass
    class Clicked(Message):
        zone: Zone
        column: int  # within the zone

    @dataclass
    class Wheeled(Message):
        zone: Zone
        by: int

    def __init__(self, pane: Pane) -> None:
        super().__init__()
        self.pane = pane
        self.viewport = Viewport(0, 0)
        self._selection: Selection | None = None  # None while hidden

    def show(self, selection: Selection, rect: Rect | None) -> None:
        self._selection = selection if rect else None
        if rect:
            self.viewport = self.viewport_for(selection, rect)

    def viewport_for(self, selection: Selection, rect: Rect) -> Viewport:
        return Viewport(rect.width, rect.height)

    def draw_ahead(self, selection: Selection, rect: Rect) -> None:
        """Fill the caches that showing this selection would use."""
        for line in self.pane.block(selection, self.viewport_for(selection, rect)).lines:
            strip_of(line, rect.width)

    @property
    def is_placed(self) -> bool:
        return self._selection is not None

    @property
    def block(self) -> Block:
        return self.pane.block(self._selection, self.viewport) if self._selection else Block()

    def render_lines(self, crop: Region) -> list[Strip]:
        """Panes have no border or padding, so Textual's cache of styled lines would only cost time."""
        lines, width = self.block.lines, self.outer_size.width
        strips = (strip_of(lines[y] if y < len(lines) else (), width) for y in crop.line_range)
        return [strip.crop(crop.x, crop.right) for strip in strips]

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if event.button == 1 and (zone := self._zone_at(event)):
            self.post_message(self.Clicked(zone, event.x - zone.x))

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self._wheel(event, -1)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self._wheel(event, 1)

    def _wheel(self, event: events.MouseEvent, by: int) -> None:
        if zone := self._zone_at(event):
            self.post_message(self.Wheeled(zone, by))

    def _zone_at(self, event: events.MouseEvent) -> Zone | None:
        return next((zone for zone in self.block.zones if Region(*zone[:4]).contains(event.x, event.y)), None)


class ListWidget(PaneWidget, can_focus=True):
    """A pane that shows one of its view's lists, and scrolls."""

    def __init__(self, pane: Pane, shows: str) -> None:
        super().__init__(pane)
        self.shows = shows
        self.extent = Extent(0, 1)

    def show(self, selection: Selection, rect: Rect | None) -> None:
        super().show(selection, rect)
        if rect:
            self.extent = self.pane.extent(selection, self.viewport)

    def viewport_for(self, selection: Selection, rect: Rect) -> Viewport:
        viewport = Viewport(rect.width, rect.height, self.viewport.top)
        return viewport._replace(top=self.pane.extent(selection, viewport).in_view(viewport.top).start)

    def scroll_rows(self, by: int) -> None:
        self.viewport = self.viewport._replace(top=self.extent.in_view(self.viewport.top + by).start)
        self.refresh()
