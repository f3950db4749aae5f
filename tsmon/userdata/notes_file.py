"""The notes on disk, safe for several writers without a lock, which NFS may not honour.

No file is ever changed. A save merges the files that are there, writes the result under a new name, and only
then deletes what it merged. Two saves at once leave two files, and readers merge those.
Files of format 1 are merged and never deleted, as an older tsmon may share the directory.
"""

from __future__ import annotations

import contextlib
import errno
import json
import math
import os
import time
from typing import Any, NamedTuple

from tsmon.model.identity import Place, RunIdentity
from tsmon.model.notes import Dated, Entry, Notes, merged

FORMAT = 2
_ATTEMPTS = 20  # at listing and reading, while other writers replace the files


class Reading(NamedTuple):
    notes: Notes
    files: tuple[str, ...] = ()  # the names of those of this format that were merged, oldest first
    damaged: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()  # whole lines, each naming its file


class _LaterFormat(Exception):
    pass


def default_directory() -> str:
    data = os.environ.get("XDG_DATA_HOME", "")
    return os.path.join(
        data if os.path.isabs(data) else os.path.expanduser("~/.local/share"), "tsmon", "notes"
    )


def list_files(directory: str) -> list[str]:
    """Their names change with every save. Raises OSError."""
    try:
        return sorted(name for name in os.listdir(directory) if name.endswith(".json"))
    except (FileNotFoundError, NotADirectoryError):
        return []


def read(directory: str) -> Reading:
    try:
        for _ in range(_ATTEMPTS - 1):
            names = list_files(directory)
            reading = _read_files(directory, names)
            if list_files(directory) == names:
                return reading
        return _read_files(directory, list_files(directory))
    except OSError as error:
        return Reading({}, problems=(f"cannot read the notes in {directory}: {error.strerror}",))


def save(directory: str, notes: Notes) -> Reading:
    """Add the notes to those stored, and return all. Raises OSError, and has then changed nothing."""
    if not os.path.isabs(directory):  # it would be below the current directory, which may be a run
        raise OSError(errno.ENOENT, "there is no home directory; set XDG_DATA_HOME")
    os.makedirs(directory, mode=0o700, exist_ok=True)
    before = read(directory)
    notes = merged((before.notes, notes))
    name = f"{time.time_ns()}-{os.urandom(4).hex()}.json"
    _write(os.path.join(directory, name), _encode(notes))
    for old in before.files[:-1]:  # one stays, so that damage to the new file costs only the last edit
        with contextlib.suppress(OSError):
            os.unlink(os.path.join(directory, old))
    problems = [problem for problem in before.problems if not any(one in problem for one in before.damaged)]
    problems += (_set_aside(os.path.join(directory, one)) for one in before.damaged)
    return Reading(notes, (name,), problems=tuple(problems))


def _read_files(directory: str, names: list[str]) -> Reading:
    copies, current, damaged, problems = [], [], [], []
    for name in names:
        path = os.path.join(directory, name)
        try:
            with open(path, "rb") as file:
                stored = json.load(file)
            copies.append(_decode(stored))
            current += [name] * (stored["format"] == FORMAT)
        except OSError as error:
            problems.append(f"cannot read the notes in {path}: {error.strerror}")
        except _LaterFormat:
            problems.append(f"the notes in {path} are from a later version of tsmon, and are not shown")
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
            damaged.append(name)
            problems.append(f"the notes in {path} are damaged; the next save sets that file aside")
    return Reading(merged(copies), tuple(current), tuple(damaged), tuple(problems))


def _write(path: str, text: str) -> None:
    draft = f"{path}.tmp"
    try:
        with open(draft, "x", encoding="ascii") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())  # also where NFS reports a full disk or quota
        os.rename(draft, path)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise


def _set_aside(path: str) -> str:
    kept = f"{path}.{os.urandom(2).hex()}.damaged"
    try:
        os.rename(path, kept)
    except OSError as error:
        return f"the notes in {path} are damaged, and cannot be set aside: {error.strerror}"
    return f"a damaged file of notes was set aside as {kept}"


def _encode(notes: Notes) -> str:
    def dated(given: Dated[Any] | None) -> dict[str, object] | None:
        return None if given is None else {"value": given.value, "time": given.time}

    def place(given: Dated[Place]) -> dict[str, object]:
        return {"path": given.value.path, "identity": given.value.identity._asdict(), "time": given.time}

    entries = {
        key: {
            "note": dated(entry.note),
            "tags": {tag: dated(given) for tag, given in entry.tags.items()},
            "hidden": dated(entry.hidden),
            "place": entry.place and place(entry.place),
            "stamp": dated(entry.stamp),
        }
        for key, entry in notes.items()
    }
    return json.dumps({"format": FORMAT, "entries": entries}, sort_keys=True) + "\n"


def _decode(stored: Any) -> Notes:
    if stored["format"] > FORMAT:
        raise _LaterFormat
    return {
        key: Entry(
            None if entry["note"] is None else _dated(entry["note"], str),
            {tag: _dated(given, bool) for tag, given in entry["tags"].items()},
            None if entry["hidden"] is None else _dated(entry["hidden"], bool),
            None if entry.get("place") is None else _place(entry["place"]),
            None if entry.get("stamp") is None else _dated(entry["stamp"], str),
        )
        for key, entry in stored["paths" if stored["format"] == 1 else "entries"].items()
    }


def _place(stored: Any) -> Dated[Place]:
    place = Place(str(stored["path"]), RunIdentity.from_json(stored["identity"]))
    return _dated({**stored, "value": place}, Place)


def _dated(stored: Any, kind: type) -> Dated[Any]:
    if not isinstance(stored["value"], kind) or not math.isfinite(stored["time"]):
        raise ValueError
    return Dated(stored["time"], stored["value"])
