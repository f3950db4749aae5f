"""The tree's screen, where keys apply to folders as well as to runs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tsmon.model.run import Run
from tsmon.present.tree import Folder, TreeRow
from tsmon.text import count
from tsmon.ui.panes import overview, tree
from tsmon.ui.screens.view import ViewScreen
from tsmon.ui.widgets.pane import ListWidget, PaneWidget


class TreeScreen(ViewScreen):
    def compose_view(self) -> Iterable[PaneWidget]:
        yield ListWidget(tree.TREE, shows="runs")
        yield PaneWidget(tree.FOLDER)
        yield PaneWidget(overview.STATUS)
        yield PaneWidget(overview.FINDINGS)

    @property
    def folder(self) -> Folder | None:
        item = self.selection.tree_row.item if self.selection.selected else None
        return item if isinstance(item, Folder) else None

    @property
    def current_runs(self) -> Sequence[Run]:
        return self.folder.runs if self.folder else super().current_runs

    def subject(self) -> tuple[str, list[str]]:
        """Under a filter, a folder stands only for the runs that it shows."""
        row = self.selection.tree_row
        if self.folder and not (self.choices.filter_of("runs") or self.selection.where):
            return f"{row.label}/ ({count(len(self.folder.runs), 'run')})", [row.key]
        return super().subject() if self.folder else (row.label, [row.key])

    def move(self, name: str, by: int) -> None:
        if rows := self.selection.tree:
            self._go_to(rows[min(max(self.selection.tree_index + by, 0), len(rows) - 1)])

    def move_sideways(self, by: int) -> None:
        """Right opens a folder. Left folds it, or goes up to the one that holds the row."""
        selection, folder = self.selection, self.folder
        if folder and folder.is_open != (by > 0):
            self._fold(folder)
        elif by < 0 and selection.selected:
            above = reversed(selection.tree[: selection.tree_index])
            self._go_to(
                next((row for row in above if row.depth < selection.tree_row.depth), selection.tree_row)
            )

    def action_details(self) -> None:
        if self.folder:
            self._fold(self.folder)
        else:
            super().action_details()

    def click_row(self, key: str) -> None:
        if row := next((row for row in self.selection.tree if row.key == key), None):
            self._go_to(row)
            if self.folder:
                self._fold(self.folder)

    def _go_to(self, row: TreeRow) -> None:
        if isinstance(row.item, Folder):
            self.store.choose(folder=row.key, selected=row.item.runs[0].path)
        else:
            self.store.choose(folder=None, selected=row.item.path)

    def _fold(self, folder: Folder) -> None:
        opened = {**self.choices.opened, folder.path: not folder.is_open}
        self.store.choose(opened=opened, folder=self.selection.tree_row.key)
