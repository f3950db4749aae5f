"""The table of views, and the screens of those in which some keys have a meaning of their own."""

from __future__ import annotations

from collections.abc import Sequence

from textual.message import Message

from tsmon.analysis.comparison.result import Group
from tsmon.model.run import Run
from tsmon.present.ranking import RankRow
from tsmon.present.tree import TreeFolder, TreeRow
from tsmon.text import count
from tsmon.ui.panes import comparison, details, grid, overview, sweep, tree
from tsmon.ui.panes.pane import View
from tsmon.ui.screens.actions import ViewScreen, nearest


class JobsWanted(Message):
    """Enter was pressed on the empty screen, which offers to show the user's jobs elsewhere."""


class OverviewScreen(ViewScreen):
    def action_details(self) -> None:
        if self.selection.snapshot.jobs_elsewhere and not self.selection.snapshot.runs:
            self.post_message(JobsWanted())
        else:
            super().action_details()


class GridScreen(ViewScreen):
    def move_sideways(self, by: int) -> None:
        self.move_metric(by)

    def click_metric(self, name: str) -> None:
        if name == self.selection.metric:
            self.action_chart()
        else:
            super().click_metric(name)


class ComparisonScreen(ViewScreen):
    """A row is a run, or a group of repeats that can be folded."""

    @property
    def current_runs(self) -> Sequence[Run]:
        return self.selection.rank_row.runs if self.selection.selected else ()

    def move(self, name: str, by: int) -> None:
        if name != "runs":
            super().move(name, by)
        elif rows := self.selection.rank_rows:
            self._go_to(nearest(rows, self.selection.rank_index + by))

    def action_details(self) -> None:
        if self.selection.selected and isinstance(self.selection.rank_row.item, Group):
            self._fold(self.selection.rank_row)
        else:
            super().action_details()

    def click_row(self, key: str) -> None:
        if row := next((row for row in self.selection.rank_rows if row.key == key), None):
            self._go_to(row)
            if isinstance(row.item, Group):
                self._fold(row)

    def _go_to(self, row: RankRow) -> None:
        folder = row.key if isinstance(row.item, Group) else None
        self.state.choose(focus="runs", folder=folder, selected=row.run.path, on_leader=False)

    def _fold(self, row: RankRow) -> None:
        self._go_to(row)
        self.state.choose(opened={**self.choices.opened, row.key: not row.is_open})


class TreeScreen(ViewScreen):
    """Keys apply to folders as well as to runs."""

    @property
    def folder(self) -> TreeFolder | None:
        item = self.selection.tree_row.item if self.selection.selected else None
        return item if isinstance(item, TreeFolder) else None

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
            self._go_to(nearest(rows, self.selection.tree_index + by))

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
        if isinstance(row.item, TreeFolder):
            self.state.choose(folder=row.key, selected=row.item.runs[0].path)
        else:
            self.state.choose(folder=None, selected=row.item.path)

    def _fold(self, folder: TreeFolder) -> None:
        opened = {**self.choices.opened, folder.path: not folder.is_open}
        self.state.choose(opened=opened, folder=self.selection.tree_row.key)


VIEWS: dict[str, tuple[View, type[ViewScreen]]] = {  # by their names in `Choices.views`
    "overview": (overview.OVERVIEW, OverviewScreen),
    "chart": (overview.FULL_CHART, ViewScreen),
    "grid": (grid.GRID, GridScreen),
    "details": (details.DETAILS, ViewScreen),
    "tree": (tree.TREE_VIEW, TreeScreen),
    "comparison": (comparison.COMPARISON, ComparisonScreen),
    "sweep": (sweep.SWEEP, ViewScreen),
}
