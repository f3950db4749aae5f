"""The format of the notes on disk. Files of format 1 are merged and never deleted."""

from __future__ import annotations

import math
from typing import Any

from tsmon.model.framework import MAIN_ROLES
from tsmon.model.identity import Place, RunIdentity
from tsmon.model.notes import Dated, Entry, Notes, merged
from tsmon.userdata.merged_files import MergedFiles, user_directory

FORMAT = 2


def default_directory() -> str:
    return user_directory("XDG_DATA_HOME", "notes")


def _encode(notes: Notes) -> object:
    def dated(given: Dated[Any] | None) -> dict[str, object] | None:
        return None if given is None else {"value": given.value, "time": given.time}

    def place(given: Dated[Place]) -> dict[str, object]:
        return {"path": given.value.path, "identity": given.value.identity._asdict(), "time": given.time}

    return {
        key: {
            "note": dated(entry.note),
            "tags": {tag: dated(given) for tag, given in entry.tags.items()},
            "hidden": dated(entry.hidden),
            "place": entry.place and place(entry.place),
            "stamp": dated(entry.stamp),
            "roles": {role: dated(given) for role, given in entry.roles.items()},
        }
        for key, entry in notes.items()
    }


def _decode(stored: Any) -> Notes:
    return {
        key: Entry(
            None if entry["note"] is None else _dated(entry["note"], str),
            {tag: _dated(given, bool) for tag, given in entry["tags"].items()},
            None if entry["hidden"] is None else _dated(entry["hidden"], bool),
            None if entry.get("place") is None else _place(entry["place"]),
            None if entry.get("stamp") is None else _dated(entry["stamp"], str),
            {
                role: _dated(given, str)
                for role, given in entry.get("roles", {}).items()
                if role in MAIN_ROLES
            },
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


_FILES = MergedFiles("notes", "XDG_DATA_HOME", FORMAT, _encode, _decode, merged)
read, save = _FILES.read, _FILES.save
