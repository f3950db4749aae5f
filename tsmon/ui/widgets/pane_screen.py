"""A screen of pane widgets, kept in step with the store."""

from __future__ import annotations

from collections.abc import Iterable

from textual.app import ComposeResult
from textual.geometry import Size
from textual.layout import Layout
from textual.notifications import SeverityLevel
from textual.widget import Widget

from tsmon.present.lines import screen_text
from tsmon.ui.choices import Choices
from tsmon.ui.panes.footer import FILTER_FIELD, FILTER_PROMPT, FILTER_TALLY, footer_of
from tsmon.ui.panes.frame import place
from tsmon.ui.panes.header import EMPTY, HEADER, TOO_SMALL
from tsmon.ui.panes.pane import Pane, Rect
from tsmon.ui.panes.views import VIEWS
from tsmon.ui.private import FrameScreen
from tsmon.ui.selection import Selection
from tsmon.ui.store import Store
from tsmon.ui.widgets.inputs import FilterInput
from tsmon.ui.widgets.layout import PlacedLayout
from tsmon.ui.widgets.pane import ListWidget, PaneWidget


class PaneScreen(FrameScreen, inherit_bindings=False):
    AUTO_FOCUS = ""
    BLANK = True  # nothing lies between the panes

    def __init__(self, store: Store, view: str) -> None:
        super().__init__(view)
        self.store = store
        self.view = VIEWS[view]
        self.panes: dict[Pane, PaneWidget] = {}
        self.filter_input = FilterInput()
        self._placed = PlacedLayout()
        self._placed_for: Size | None = None

    def compose_view(self) -> Iterable[PaneWidget]:
        """A widget for each pane that the view may place."""
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        shared = map(
            PaneWidget, (HEADER, EMPTY, TOO_SMALL, footer_of(self.view), FILTER_PROMPT, FILTER_TALLY)
        )
        self.panes = {widget.pane: widget for widget in (*self.compose_view(), *shared)}
        yield from self.panes.values()
        yield self.filter_input

    @property
    def layout(self) -> Layout:
        return self._placed

    @property
    def selection(self) -> Selection:
        return self.store.selection

    @property
    def choices(self) -> Choices:
        return self.store.selection.choices

    @property
    def is_laid_out(self) -> bool:
        """False for the moment between a change of sizes and Textual's next layout."""
        placed = self._placed
        return self._placed_for == self.app.size == self.outer_size and placed.arranged == placed.wanted

    def show(self) -> None:
        """Bring the widgets up to the store's selection."""
        if not self.panes:
            return
        selection, self._placed_for = self.selection, self.app.size
        placement = place(self.view, selection, *self._placed_for)
        for pane, widget in self.panes.items():
            widget.show(selection, placement.get(pane))
        wanted: dict[Widget, Rect] = {
            self.filter_input if pane is FILTER_FIELD else self.panes[pane]: rect
            for pane, rect in placement.items()
        }
        focused = self.filter_input if self.choices.typing else self.list_widget(self.choices.focus, wanted)
        self.set_focus(focused, scroll_visible=False)
        if wanted != self._placed.wanted:
            self._placed.wanted = wanted
            self.panes[HEADER].refresh(layout=True)  # only a child's request clears the cached arrangement
        else:
            self.refresh()

    def draw_ahead(self, selection: Selection) -> None:
        for pane, rect in place(self.view, selection, *self.app.size).items():
            if pane in self.panes:
                self.panes[pane].draw_ahead(selection, rect)

    def list_widget(self, name: str, among: Iterable[Widget] | None = None) -> ListWidget | None:
        """The widget that is showing a list."""
        shown = self._placed.wanted if among is None else among
        return next(
            (widget for widget in shown if isinstance(widget, ListWidget) and widget.shows == name), None
        )

    def say(self, message: str, severity: SeverityLevel = "information") -> None:
        """Show a toast. The message may hold raw text from files."""
        self.notify(screen_text(message), severity=severity, markup=False)
