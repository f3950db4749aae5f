"""A comparison as rows, with the runs of each open group below it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tsmon.analysis.comparison.result import Comparison, Excluded, Group, RankedRun
from tsmon.model.run import Run


class RankRow(NamedTuple):
    key: str  # a run's path, or a group's key
    label: str
    item: Group | RankedRun | Excluded
    runs: Sequence[Run]  # best first
    rank: int | None = None  # None inside a group, and when set aside
    is_open: bool = False

    @property
    def run(self) -> Run:
        return self.runs[0]

    @property
    def is_excluded(self) -> bool:
        return isinstance(self.item, Excluded)


def rank_rows(comparison: Comparison, runs: Sequence[Run], opened: Mapping[str, bool]) -> list[RankRow]:
    by_path = {run.path: run for run in runs}

    def row(entry: RankedRun | Excluded, rank: int | None = None) -> RankRow:
        return RankRow(entry.path, entry.label, entry, [by_path[entry.path]], rank)

    rows = [] if comparison.groups else [row(entry, rank) for rank, entry in enumerate(comparison.ranking, 1)]
    for rank, group in enumerate(comparison.groups, 1):
        key, members = f"group:{group.name}", [by_path[entry.path] for entry in group.runs]
        rows.append(RankRow(key, group.name, group, members, rank, opened.get(key, False)))
        rows += map(row, group.runs if rows[-1].is_open else ())
    return rows + [row(entry) for entry in comparison.excluded]
