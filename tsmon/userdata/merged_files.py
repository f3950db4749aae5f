"""A directory of JSON files that is safe for several writers without a lock, which NFS may not honour.

No file is ever changed. A save merges the files that are there, writes the result under a new name, and only
then deletes what it merged. Two saves at once leave two files, and readers merge those.
Files of another format are never deleted, as another version of tsmon may share the directory.
"""

from __future__ import annotations

import contextlib
import errno
import json
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_ATTEMPTS = 20  # at listing and reading, while other writers replace the files
_LARGEST = 256 << 20  # bytes; a larger file counts as damaged
_DEFAULT_HOMES = {"XDG_DATA_HOME": "~/.local/share", "XDG_STATE_HOME": "~/.local/state"}


def user_directory(variable: str, name: str) -> str:
    """It is relative if there is no home directory."""
    home = os.environ.get(variable, "")
    return os.path.join(
        home if os.path.isabs(home) else os.path.expanduser(_DEFAULT_HOMES[variable]), "tsmon", name
    )


def list_files(directory: str) -> list[str]:
    """Their names change with every save. Raises OSError."""
    try:
        return sorted(name for name in os.listdir(directory) if name.endswith(".json"))
    except (FileNotFoundError, NotADirectoryError):
        return []


@dataclass(frozen=True, eq=False)
class Reading(Generic[T]):
    entries: T
    files: tuple[str, ...] = ()  # the names of those of this format that were merged, oldest first
    damaged: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()  # whole lines, each naming its file


@dataclass(frozen=True, eq=False)
class MergedFiles(Generic[T]):
    what: str  # in the plural, for messages
    variable: str  # that says where they are kept
    format: int
    encode: Callable[[T], object]  # to the file's "entries"
    decode: Callable[[Any], T]  # from the whole file
    merge: Callable[[Iterable[T]], T]

    def read(self, directory: str) -> Reading[T]:
        try:
            for _ in range(_ATTEMPTS - 1):
                names = list_files(directory)
                reading = self._read_files(directory, names)
                if list_files(directory) == names:
                    return reading
            return self._read_files(directory, list_files(directory))
        except OSError as error:
            problem = f"cannot read the {self.what} in {directory}: {error.strerror}"
            return Reading(self.merge(()), problems=(problem,))

    def save(self, directory: str, entries: T) -> Reading[T]:
        """Add the entries to those stored, and return all. Raises OSError, and has then changed nothing."""
        if not os.path.isabs(directory):  # it would be below the current directory, which may be a run
            raise OSError(errno.ENOENT, f"there is no home directory; set {self.variable}")
        os.makedirs(directory, mode=0o700, exist_ok=True)
        before = self.read(directory)
        entries = self.merge((before.entries, entries))
        name = f"{time.time_ns()}-{os.urandom(4).hex()}.json"
        text = json.dumps({"entries": self.encode(entries), "format": self.format})
        _write(os.path.join(directory, name), text + "\n")
        for old in before.files[:-1]:  # one stays, so that damage to the new file costs only the last save
            with contextlib.suppress(OSError):
                os.unlink(os.path.join(directory, old))
        problems = [line for line in before.problems if not any(one in line for one in before.damaged)]
        problems += (self._set_aside(os.path.join(directory, one)) for one in before.damaged)
        return Reading(entries, (name,), problems=tuple(problems))

    def _read_files(self, directory: str, names: list[str]) -> Reading[T]:
        copies, current, damaged, problems = [], [], [], []
        for name in names:
            path = os.path.join(directory, name)
            subject = f"the {self.what} in {path}"
            try:
                with open(path, "rb") as file:
                    stored = json.loads(file.read() if os.path.getsize(path) <= _LARGEST else b"")
                if stored["format"] > self.format:
                    problems.append(f"{subject} are from a later version of tsmon, and are not shown")
                    continue
                copies.append(self.decode(stored))
                current += [name] * (stored["format"] == self.format)
            except OSError as error:
                problems.append(f"cannot read {subject}: {error.strerror}")
            except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
                damaged.append(name)
                problems.append(f"{subject} are damaged; the next save sets that file aside")
        return Reading(self.merge(copies), tuple(current), tuple(damaged), tuple(problems))

    def _set_aside(self, path: str) -> str:
        kept = f"{path}.{os.urandom(2).hex()}.damaged"
        try:
            os.rename(path, kept)
        except OSError as error:
            return f"the {self.what} in {path} are damaged, and cannot be set aside: {error.strerror}"
        return f"a damaged file of {self.what} was set aside as {kept}"


def _write(path: str, text: str) -> None:
    draft = f"{path}.tmp"
    try:
        with open(
            draft, "x", encoding="ascii", opener=lambda name, flags: os.open(name, flags, 0o600)
        ) as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())  # also where NFS reports a full disk or quota
        os.rename(draft, path)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise
