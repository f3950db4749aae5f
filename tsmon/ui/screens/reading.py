"""A screen that covers the current view, to read files of the selected run."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen

from tsmon.collect.files import Files
from tsmon.model.run import Run
from tsmon.present.lines import Block
from tsmon.ui import keys
from tsmon.ui.panes.pane import Pane, Rect
from tsmon.ui.poller import Poller, Request, Result
from tsmon.ui.store import Store
from tsmon.ui.widgets.pane import PaneWidget

_WHEEL_ROWS = 3


def bindings(reading: str) -> list[BindingType]:
    """Those of the app too, as a modal screen keeps keys from it."""
    return [Binding(action.keys, keys.target(action.name)) for _, action in keys.labelled_actions(reading)]


class ReadingScreen(ModalScreen[None], inherit_bindings=False):
    """Subclasses draw one page, and read through pollers. The app calls `show` when the selection changes."""

    AUTO_FOCUS = ""
    DEFAULT_CSS = "ReadingScreen > PaneWidget { width: 100%; height: 100%; }"
    NAME: ClassVar[str]  # among the tables of keys

    def __init__(self, store: Store, files: Files, run: Run) -> None:
        super().__init__()
        self.store, self.files, self.run = store, files, run
        self._pollers: list[Poller[Any, Any]] = []
        self._widget = PaneWidget(Pane(lambda _, viewport: self.draw(viewport.width, viewport.height)))

    def draw(self, width: int, height: int) -> Block:
        raise NotImplementedError

    def follow_run(self) -> None:
        """Bring the page and the pollers' requests up to `self.run`."""
        raise NotImplementedError

    def move(self, rows: int) -> None:
        raise NotImplementedError

    @property
    def page_rows(self) -> int:
        raise NotImplementedError

    def poller(
        self, work: Callable[[Request], Iterable[Result]], receive: Callable[[Result], None]
    ) -> Poller[Request, Result]:
        self._pollers.append(poller := Poller(work, receive, self.call_later))
        return poller

    def compose(self) -> ComposeResult:
        yield self._widget

    def on_mount(self) -> None:
        self.show()

    def on_resize(self) -> None:
        self.show()

    def on_screen_resume(self) -> None:
        self.show()

    def on_unmount(self) -> None:
        for poller in self._pollers:
            poller.stop()

    def show(self) -> None:
        """A run that has gone from the snapshot stays as it last was."""
        runs = self.store.selection.snapshot.runs
        self.run = next((run for run in runs if run.path == self.run.path), self.run)
        self.follow_run()

    def redraw(self) -> None:
        # A copy has no blocks yet. The page changes while the selection stays the same.
        self._widget.show(replace(self.store.selection), Rect(0, 0, *self.app.size))
        self._widget.refresh()

    async def on_pane_widget_clicked(self, event: PaneWidget.Clicked) -> None:
        if event.zone.kind == "action":
            await self.app.run_action(event.zone.value, self)

    def on_pane_widget_wheeled(self, event: PaneWidget.Wheeled) -> None:
        self.move(event.by * (_WHEEL_ROWS if event.zone.kind == "page" else 1))

    def action_up(self) -> None:
        self.move(-1)

    def action_down(self) -> None:
        self.move(1)

    def action_page_up(self) -> None:
        self.move(-self.page_rows)

    def action_page_down(self) -> None:
        self.move(self.page_rows)

    def action_back(self) -> None:
        self.action_close()

    def action_close(self) -> None:
        self.dismiss()
