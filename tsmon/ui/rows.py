"""The rows of the two lists that fold: the tree of directories, and a comparison's ranking."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tsmon.model.run import Run
from tsmon.text import shared_length

if TYPE_CHECKING:  # not needed for the first frame
    from tsmon.analysis.comparison.result import Comparison, Excluded, Group, RankedRun


class TreeRow(NamedTuple):
    key: str  # the path; a folder's ends in a slash, since a directory can be a run and hold runs too
    label: str
    runs: Sequence[Run]  # of a folder, all below it
    depth: int
    folds: bool = False  # it is a folder
    is_open: bool = False


def tree_rows(runs: Sequence[Run], is_open: Callable[[str], bool]) -> list[TreeRow]:
    """A folder stands where its first run would. `is_open` is asked with its key."""
    return list(_tree_rows(runs, _shared_folders(runs), 0, is_open))


def _tree_rows(
    runs: Sequence[Run], start: int, depth: int, is_open: Callable[[str], bool]
) -> Iterator[TreeRow]:
    """The first `start` characters of their names are already shown by the folders above."""
    groups: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        groups[run.name[start : run.name.find("/", start) + 1 or None]].append(run)
    for part, group in groups.items():
        if not part.endswith("/") or len(group) == 1:  # a folder of one run would only cost a row
            yield from (TreeRow(run.path, run.name[start:], [run], depth) for run in group)
            continue
        first, end = group[0], _shared_folders(group)
        key = first.path.rsplit("/", first.name.count("/", end) + 1)[0] + "/"
        yield TreeRow(key, first.name[start : end - 1], group, depth, True, is_open(key))
        if is_open(key):
            yield from _tree_rows(group, end, depth + 1, is_open)


def _shared_folders(runs: Sequence[Run]) -> int:
    """The length of the leading directories that all their names have in common."""
    names = [run.name for run in runs]
    return names[0].rfind("/", 0, shared_length(names)) + 1 if names else 0


class RankRow(NamedTuple):
    key: str  # a run's path, or a group's key
    label: str
    item: Group | RankedRun | Excluded
    runs: Sequence[Run]  # best first
    rank: int | None = None  # None inside a group, and when set aside
    folds: bool = False  # it is a group
    is_open: bool = False
    is_excluded: bool = False

    @property
    def run(self) -> Run:
        return self.runs[0]


def rank_rows(comparison: Comparison, runs: Sequence[Run], opened: Mapping[str, bool]) -> list[RankRow]:
    """Groups or single runs by rank, with the runs of an open group below it, and then those set aside."""
    by_path = {run.path: run for run in runs}

    def row(entry: RankedRun | Excluded, rank: int | None = None) -> RankRow:
        return RankRow(entry.path, entry.label, entry, [by_path[entry.path]], rank)

    rows = [] if comparison.groups else [row(entry, rank) for rank, entry in enumerate(comparison.ranking, 1)]
    for rank, group in enumerate(comparison.groups, 1):
        key, members = f"group:{group.name}", [by_path[entry.path] for entry in group.runs]
        rows.append(RankRow(key, group.name, group, members, rank, True, opened.get(key, False)))
        rows += map(row, group.runs if rows[-1].is_open else ())
    return rows + [row(entry)._replace(is_excluded=True) for entry in comparison.excluded]
