"""A database that may be a tracker's, and hold many runs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar, Protocol

from tsmon.formats.recording import Recording
from tsmon.formats.rows import LFS_POINTER, LFS_START, BadFile, LogFacts, ReadSpans
from tsmon.formats.sqlite import Rewritten, SqliteFile, Unsettled
from tsmon.formats.sqlite_pages import MAGIC
from tsmon.formats.trackers.mlflow import MlflowTables
from tsmon.formats.trackers.trackio import TrackioTables

_MOST_TRIES = 50  # that fail before it has caught up, after which it waits for the file to change


class _Tables(Protocol):
    COLUMNS: ClassVar[Mapping[str, set[str]]]  # by which this tracker's database is known

    def read(self, file: SqliteFile) -> None: ...

    def recordings(self) -> list[Recording]: ...


_TRACKERS: tuple[type[_Tables], ...] = (MlflowTables, TrackioTables)


class TrackerDatabase:
    def __init__(self, path: str, is_expected: bool) -> None:
        """`is_expected`: its name or the user says that it is a tracker's, so a fault in it is told."""
        self.facts = LogFacts()
        self._path = path
        self._is_expected = is_expected
        self._file = SqliteFile(path)
        self._tables: _Tables | None = None
        self._tries = 0

    def ask(self, read: ReadSpans) -> bool:
        try:
            self._read(read)
        except Rewritten:
            self._file, self._tables = SqliteFile(self._path), None
        except Unsettled:
            pass
        except BadFile as error:
            self.facts.damage, self.facts.foreign = str(error), not self._is_expected
            return False
        else:
            self.facts.damage = self._file.damage
            self._tries = self._tries if self._file.has_more else 0
            return self._file.has_more
        finally:
            if self._tables:
                self.facts.recordings = self._tables.recordings()
        self._tries += 1
        if self._tries > _MOST_TRIES:
            self._tries, self.facts.damage = 0, "the database changes too fast to be read"
        return self._tries > 0

    def _read(self, read: ReadSpans) -> None:
        if not self._tables:
            (head,) = read(self._path, [(0, len(LFS_START))])
            if head.startswith(LFS_START):
                raise BadFile(LFS_POINTER)
            if not head:
                return
            if not head.startswith(MAGIC):
                raise BadFile("not an SQLite database")
        columns = self._file.open(read)
        fitting = [
            tracker
            for tracker in _TRACKERS
            if all(wanted.issubset(columns.get(table, ())) for table, wanted in tracker.COLUMNS.items())
        ]
        self.facts.foreign = not fitting
        self.facts.refusal = "" if fitting else "a database, but not MLflow's or trackio's"
        if fitting:
            self._tables, self._is_expected = self._tables or fitting[0](), True
            self._tables.read(self._file)
