"""The choices that the monitor remembers for a set of PATHs. Failing to read or write is never an error."""

from __future__ import annotations

import contextlib
import json
import os
import threading
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, get_args

from tsmon.model.identity import RunIdentity
from tsmon.model.run import Axis
from tsmon.userdata.merged_files import user_directory

FORMAT = 1
SMOOTHING = (0.0, 0.6, 0.9, 0.99)  # averages of about 1, 3, 10 and 100 points
_LARGEST = 4 << 20  # bytes; room for tens of thousands of marks
_MOST_KNOWN = 200  # marks that are stored with their run's identity, at about a kilobyte each
_TIMEOUT = 0.5  # seconds to wait for the disk, since a home directory on NFS can hang
_PLACES = range(1 << 20)


@dataclass(frozen=True)
class SavedChoices:
    marks: Mapping[str, int] = field(default_factory=dict)  # each marked run's place in the palette
    baseline: str | None = None
    known: Mapping[str, RunIdentity] = field(default_factory=dict)  # the runs that were picked, by path
    metric: str | None = None  # None follows each run's lead metric
    ranked_on: str | None = None  # the comparison's metric; None is its default
    flipped: frozenset[str] = frozenset()  # metrics whose good direction is reversed
    sort: str = "live first"  # the name of a column
    reverse: bool = False
    log_y: bool = False
    smoothing: float = 0.0
    clip: bool | None = None  # None clips only an overlay in which one run would flatten the rest
    axis: Axis = "step"
    pinned: tuple[str, ...] = ()  # metrics that stay on the chart beside the chosen one
    grouped: bool = True  # the comparison ranks the groups of repeats


C = TypeVar("C", bound=SavedChoices)


def _is(*types: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, types)


def _is_names(names: Any) -> bool:
    return isinstance(names, list) and all(isinstance(name, str) for name in names)


_FIELDS: dict[str, Callable[[Any], bool]] = {
    "marks": lambda marks: (
        isinstance(marks, dict) and all(type(n) is int and n in _PLACES for n in marks.values())
    ),
    "baseline": _is(str),
    "metric": _is(str),
    "ranked_on": _is(str),
    "flipped": _is_names,
    "sort": _is(str),
    "reverse": _is(bool),
    "log_y": _is(bool),
    "smoothing": lambda weight: weight in SMOOTHING,
    "clip": _is(bool),
    "axis": lambda axis: axis in get_args(Axis),
    "pinned": _is_names,
    "grouped": _is(bool),
}
_OPTIONAL = ("pinned", "grouped")  # written only when chosen


class ChoicesFile:
    """One file for each set of PATHs, so that two monitors do not overwrite each other's."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = sorted({path if ":" in path.split("/")[0] else os.path.abspath(path) for path in paths})
        name = f"{zlib.crc32(json.dumps(self._paths).encode()):08x}.json"
        self.file = os.path.join(user_directory("XDG_STATE_HOME", "views"), name)
        self._on_disk = _chosen(SavedChoices())
        self._later_format = False
        self._worker: threading.Thread | None = None

    def load(self, defaults: C) -> C:
        fields: dict[str, Any] = {}
        stored: dict[str, Any] = {}
        self._in_background(lambda: stored.update(self._read())).join(_TIMEOUT)
        self._later_format = isinstance(stored.get("format"), int) and stored["format"] > FORMAT
        if stored.get("format") == FORMAT and stored.get("paths") == self._paths:
            fields = {name: stored[name] for name, is_valid in _FIELDS.items() if is_valid(stored.get(name))}
            with contextlib.suppress(LookupError, TypeError, ValueError, ArithmeticError, AttributeError):
                fields["known"] = {path: RunIdentity.from_json(one) for path, one in stored["known"].items()}
        fields["flipped"] = frozenset(fields.get("flipped", ()))
        fields["pinned"] = tuple(fields.get("pinned", ()))
        choices = replace(defaults, **fields)
        self._on_disk = _chosen(choices)
        return choices

    def save_soon(self, choices: SavedChoices) -> None:
        chosen = _chosen(choices)
        busy = self._worker is not None and self._worker.is_alive()
        if chosen != self._on_disk and not busy and not self._later_format and os.path.isabs(self.file):
            self._in_background(lambda: self._write(chosen))

    def save(self, choices: SavedChoices) -> None:
        self._wait()
        self.save_soon(choices)
        self._wait()

    def _wait(self) -> None:
        if self._worker:
            self._worker.join(_TIMEOUT)

    def _in_background(self, work: Callable[[], None]) -> threading.Thread:
        self._worker = threading.Thread(target=work, name="tsmon-choices", daemon=True)
        self._worker.start()
        return self._worker

    def _write(self, chosen: dict[str, Any]) -> None:
        draft = f"{self.file}.{os.getpid()}.tmp"
        try:
            os.makedirs(os.path.dirname(self.file), mode=0o700, exist_ok=True)
            with open(draft, "w", encoding="ascii") as out:
                json.dump({"format": FORMAT, "paths": self._paths, **chosen}, out, indent=2)
            os.replace(draft, self.file)
            self._on_disk = chosen
        except OSError:
            with contextlib.suppress(OSError):
                os.unlink(draft)

    def _read(self) -> dict[str, Any]:
        if not os.path.isfile(self.file):
            return {}
        try:
            with open(self.file, "rb") as source:
                stored = json.loads(source.read(_LARGEST))
        except (OSError, ValueError, RecursionError):
            return {}
        return stored if isinstance(stored, dict) else {}


def _chosen(choices: SavedChoices) -> dict[str, Any]:
    chosen = {
        name: getattr(choices, name)
        for name in _FIELDS
        if name not in _OPTIONAL or getattr(choices, name) != getattr(SavedChoices, name)
    }
    if known := sorted(choices.known.keys() & {*list(choices.marks)[:_MOST_KNOWN], choices.baseline}):
        chosen["known"] = {path: choices.known[path]._asdict() for path in known}
    return chosen | {"marks": dict(choices.marks), "flipped": sorted(choices.flipped)}
