"""The screens that compare runs: the ranking, where a row may be a group, and the sweep view."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tsmon.analysis.comparison.result import Group
from tsmon.model.run import Run
from tsmon.present.ranking import RankRow
from tsmon.ui.panes.chart import CHART
from tsmon.ui.panes.comparing.differences import DIFFERENCES
from tsmon.ui.panes.comparing.overlay import VERDICT
from tsmon.ui.panes.comparing.ranking import RANKING
from tsmon.ui.panes.comparing.sweep import EFFECTS
from tsmon.ui.screens.view import ViewScreen
from tsmon.ui.widgets.pane import ListWidget, PaneWidget


class ComparisonScreen(ViewScreen):
    def compose_view(self) -> Iterable[PaneWidget]:
        yield PaneWidget(VERDICT)
        yield PaneWidget(CHART)
        yield ListWidget(RANKING, shows="runs")
        yield ListWidget(DIFFERENCES, shows="params")

    @property
    def current_runs(self) -> Sequence[Run]:
        return self.selection.rank_row.runs if self.selection.selected else ()

    def move(self, name: str, by: int) -> None:
        if name != "runs":
            super().move(name, by)
        elif rows := self.selection.rank_rows:
            self._go_to(rows[min(max(self.selection.rank_index + by, 0), len(rows) - 1)])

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
        self.store.choose(focus="runs", folder=folder, selected=row.run.path, on_leader=False)

    def _fold(self, row: RankRow) -> None:
        self._go_to(row)
        self.store.choose(opened={**self.choices.opened, row.key: not row.is_open})


class SweepScreen(ViewScreen):
    def compose_view(self) -> Iterable[PaneWidget]:
        yield PaneWidget(VERDICT)
        yield ListWidget(EFFECTS, shows="effects")
