"""Which of the known paths each poll looks at."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping

from tsmon.formats.log_formats import in_mlflow_run
from tsmon.frameworks.files import is_checkpoint, log_format, role
from tsmon.sources.base import ENDED, QUIET, RUNNING, Clock, FileStat

_FRESH_SECONDS = 3600  # a log this new is polled like a running run
_GROWING = ("state", "log", "maybe_log", "weights")


class KnownFolder:
    """A directory as it was last listed."""

    __slots__ = ("children", "ctime", "depth", "files", "identity", "in_wandb", "passed_over")

    def __init__(self, identity: object, depth: int, in_wandb: bool) -> None:
        self.identity = identity  # the same under all its names
        self.depth = depth  # below its root
        self.in_wandb = in_wandb  # where only the runs and their console logs are looked for
        self.passed_over = False  # as in `Listing`
        self.ctime: float | None = None  # None until it has been listed
        self.files: tuple[str, ...] = ()
        self.children: tuple[str, ...] = ()


class _RoundRobin:
    """Hands out a few paths at each poll, so that the cost of a poll does not grow with the tree."""

    def __init__(self, batch_size: int, supply: Callable[[], Iterable[str]]) -> None:
        self._batch_size = batch_size
        self._supply = supply
        self._left: list[str] = []

    def take(self) -> list[str]:
        if not self._left:
            self._left = list(dict.fromkeys(self._supply()))[::-1]
        taken = self._left[-self._batch_size :]
        del self._left[-self._batch_size :]
        return taken


class PollSchedule:
    def __init__(
        self, folders: Mapping[str, KnownFolder], roots: Callable[[], Iterable[str]], clock: Clock
    ) -> None:
        self.paces: dict[str, int] = {}  # by run
        self.recently_changed: dict[str, int] = {}  # directories, with the polls since
        self._folders = folders
        self._roots = roots
        self._clock = clock
        self._fresh_logs: dict[str, float] = {}  # when each was written
        self._round_robins = (  # each with how many of its paths one poll looks at
            _RoundRobin(300, self._urgent),
            _RoundRobin(60, lambda: self._paths_of_runs(QUIET)),
            _RoundRobin(12, lambda: self.runs(ENDED)),
            _RoundRobin(12, self._beside_runs),
            _RoundRobin(6, self._rest),
        )

    def take(self) -> set[str]:
        """The paths for one poll."""
        return {path for round_robin in self._round_robins for path in round_robin.take()}

    def note_file(self, path: str, entry: FileStat | None) -> None:
        if entry is None:
            self._fresh_logs.pop(path, None)
        elif entry.mtime > self._clock.time() - _FRESH_SECONDS and _may_lie_apart(path):
            self._fresh_logs[path] = entry.mtime

    def likely_folders(self) -> Iterator[str]:
        for paths in (self._urgent(), self._paths_of_runs(QUIET), self._paths_of_runs(ENDED)):
            yield from (path for path in paths if path in self._folders)
        yield from self._beside_runs()

    def runs(self, pace: int) -> list[str]:
        return [path for path, its in self.paces.items() if its == pace and path in self._folders]

    def _above_runs(self) -> list[str]:
        found = dict.fromkeys(self._roots())
        for path in {run.rpartition("/")[0] for run in self.paces}:
            while path in self._folders and path not in found:
                found[path], path = None, os.path.dirname(path)
        return [path for path in found if path in self._folders and path not in self.paces]

    def _beside_runs(self) -> Iterator[str]:
        for above in self._above_runs():
            for path in self._folders[above].children:
                if path in self._folders and path not in self.paces:
                    yield path

    def _urgent(self) -> Iterator[str]:
        yield from self._above_runs()
        yield from self._paths_of_runs(RUNNING)
        yield from self._paths_in(self.recently_changed)
        since = self._clock.time() - _FRESH_SECONDS
        self._fresh_logs = {path: when for path, when in self._fresh_logs.items() if when > since}
        yield from self._fresh_logs

    def _rest(self) -> Iterator[str]:
        for path, folder in self._folders.items():
            growing = list(filter(_grows, folder.files))
            # A save into an existing checkpoint shows in its state file.
            if path not in self.paces and not (growing and is_checkpoint(os.path.basename(path))):
                yield path
            yield from growing

    def _paths_of_runs(self, pace: int) -> Iterator[str]:
        runs = self.runs(pace)
        yield from self._paths_in(runs)
        for run in runs:
            for child in self._folders[run].children:
                if child in self._folders and is_part_of_run(child):
                    yield from self._paths_in((child, *self._folders[child].children[-2:]))

    def _paths_in(self, folders: Iterable[str]) -> Iterator[str]:
        for path in folders:
            if path in self._folders:
                yield path
                # Outside a run there may be thousands of old console logs.
                roles = _GROWING if path in self.paces else ("state", "log", "weights")
                yield from (file for file in self._folders[path].files if _grows(file, roles))


def _grows(path: str, roles: tuple[str, ...] = _GROWING) -> bool:
    return role(path) in roles and not in_mlflow_run(path).startswith("params/")


def _may_lie_apart(path: str) -> bool:
    """Whether it is a log that need not be in its run's directory, where it would be polled anyway."""
    found = log_format(path)
    return found is not None and (found.records or not found.training_only) and _grows(path)


def is_part_of_run(path: str) -> bool:
    name = os.path.basename(path)
    return name in ("runs", "logs", "metrics") or is_checkpoint(name)
