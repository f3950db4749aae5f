"""Runs as a tree of the directories in their names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from tsmon.model.run import Run


class TreeFolder(NamedTuple):
    path: str  # as runs have theirs
    runs: Sequence[Run]  # all below it
    is_open: bool


class TreeRow(NamedTuple):
    depth: int
    label: str
    item: Run | TreeFolder

    @property
    def key(self) -> str:
        """A directory can be a run and hold runs too, so a folder's key ends in a slash."""
        return f"{self.item.path}/" if isinstance(self.item, TreeFolder) else self.item.path


def tree_rows(runs: Sequence[Run], is_open: Callable[[str], bool]) -> list[TreeRow]:
    """A folder stands where its first run would. `is_open` is asked with its path."""
    return list(_rows(runs, _shared_folders(runs), 0, is_open))


def _rows(runs: Sequence[Run], start: int, depth: int, is_open: Callable[[str], bool]) -> Iterator[TreeRow]:
    """`start` is where the part of their names begins that is still to be shown."""
    groups: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        groups[run.name[start : run.name.find("/", start) + 1 or None]].append(run)
    for part, group in groups.items():
        if not part.endswith("/") or len(group) == 1:  # a folder of one run would only cost a row
            yield from (TreeRow(depth, run.name[start:], run) for run in group)
            continue
        first, end = group[0], _shared_folders(group)
        path = first.path.rsplit("/", first.name.count("/", end) + 1)[0]
        folder = TreeFolder(path, group, is_open(path))
        yield TreeRow(depth, first.name[start : end - 1], folder)
        if folder.is_open:
            yield from _rows(group, end, depth + 1, is_open)


def _shared_folders(runs: Sequence[Run]) -> int:
    """The length of the leading directories that all their names have in common."""
    names = [run.name for run in runs]
    first, last = (end(names, default="").split("/")[:-1] for end in (min, max))  # all others lie between
    return sum(
        len(part) + 1
        for part, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False))
    )
