"""The format of the journal on disk, and its bounds. A field that is not known here is passed over."""

from __future__ import annotations

import contextlib
import math
import os
import time
from array import array
from binascii import a2b_base64, b2a_base64
from collections.abc import Iterable
from typing import Any, get_args

from tsmon.model.framework import StepUnit
from tsmon.model.identity import Place, RunIdentity
from tsmon.model.job import Cause, Failure
from tsmon.model.journal import KEPT_ROLES, JobEnd, Observation, Observations, SeenProcess, TerminalRows
from tsmon.model.series import Series
from tsmon.userdata.merged_files import MergedFiles

FORMAT = 1
MOST_ENTRIES = 500
_MOST_ROW_BYTES = 4 << 20  # of all entries, as stored
_POINT_BYTES, _SERIES_BYTES = 22, 16
_LITTER_SECONDS = 3600  # after which a draft is no longer being written


def merged(copies: Iterable[Observations]) -> Observations:
    """The latest word on each launch. The oldest go to stay within the bounds, their rows first."""
    pairs = [pair for copy in copies for pair in copy.items()]
    pairs.sort(key=lambda pair: (pair[1].time, pair[1].end is not None, pair[0]), reverse=True)
    latest: dict[str, Observation] = {}
    for key, seen in pairs:
        known = latest.setdefault(key, seen)
        if seen.rows and not known.rows:  # not every tsmon can read the terminal
            latest[key] = known._replace(rows=seen.rows)
    kept, size = {}, 0
    for key, seen in list(latest.items())[:MOST_ENTRIES]:
        for name, series in (*seen.rows.metrics.items(), ("", seen.rows.epochs)) if seen.rows else ():
            size += len(name) + _SERIES_BYTES + _POINT_BYTES * len(series)
        kept[key] = seen if size <= _MOST_ROW_BYTES else seen._replace(rows=None)
    return kept


def _encode(entries: Observations) -> object:
    return {
        key: {
            "time": seen.time,
            "path": seen.place.path,
            "identity": seen.place.identity._asdict(),
            "written": seen.written,
            "began": seen.began,
            "resumes": seen.resumes,
            "process": seen.process,
            "end": seen.end and seen.end._asdict(),
            "rows": seen.rows and _encode_rows(seen.rows),
            "script": seen.script,
            "restarted": seen.restarted,
        }
        for key, seen in entries.items()
    }


def _encode_rows(rows: TerminalRows) -> object:
    def columns(series: Series) -> list[str]:
        """As numbers in JSON, they would take long enough to parse to delay the first chart."""
        both = series.steps, series.values
        return [b2a_base64(array("d", column).tobytes(), newline=False).decode() for column in both]

    metrics = {name: columns(series) for name, series in rows.metrics.items()}
    return rows._asdict() | {"metrics": metrics, "epochs": columns(rows.epochs)}


def _decode(stored: Any) -> Observations:
    return {
        key: Observation(
            _number(one["time"]),
            Place(str(one["path"]), RunIdentity.from_json(one["identity"])),
            _number(one["written"]),
            _number(one["began"]),
            int(one["resumes"]),
            None if one["process"] is None else _process(*one["process"]),
            None if one["end"] is None else _end(one["end"]),
            None if one["rows"] is None else _rows(one["rows"]),
            str(one.get("script", "")),
            bool(one.get("restarted")),
        )
        for key, one in stored["entries"].items()
    }


def _process(space: Any, pid: Any, start_ticks: Any) -> SeenProcess:
    return SeenProcess(str(space), int(pid), int(start_ticks))


def _end(stored: Any) -> JobEnd:
    failure = None if stored["failure"] is None else _failure(*stored["failure"])
    flags = bool(stored["watched"]), bool(stored["certain"])
    return JobEnd(_number(stored["time"]), _count(stored["pid"]), failure, *flags)


def _failure(cause: Any, evidence: Any, message: Any, rank: Any) -> Failure:
    if evidence not in ("process", "scheduler", "log"):
        raise ValueError
    return Failure(cause if cause in get_args(Cause) else "unknown", evidence, str(message), _count(rank))


def _rows(stored: Any) -> TerminalRows:
    speed, unit = stored["steps_per_second"], stored.get("step_unit")
    return TerminalRows(
        str(stored["name"]),
        None if stored["framework"] is None else str(stored["framework"]),
        {name: _series(columns) for name, columns in stored["metrics"].items()},
        _series(stored["epochs"]),
        _count(stored["step"]),
        _count(stored["max_steps"]),
        None if speed is None else _number(speed),
        _count(stored["estimated_from"]),
        bool(stored["finished"]),
        unit if unit in get_args(StepUnit) else "step",
        tuple((role, str(name)) for role, name in stored.get("roles", ()) if role in KEPT_ROLES),
    )


def _series(columns: Any) -> Series:
    series = Series(*map(a2b_base64, columns))
    if len(series.steps) != len(series.values):
        raise ValueError
    return series


def _number(stored: Any) -> float:
    if not math.isfinite(stored):
        raise ValueError
    return float(stored)


def _count(stored: Any) -> int | None:
    return None if stored is None else int(stored)


_FILES = MergedFiles("observations", "XDG_STATE_HOME", FORMAT, _encode, _decode, merged)
read = _FILES.read


def save(directory: str, entries: Observations) -> Observations:
    """Returns all that is stored now. Raises OSError."""
    stored = _FILES.save(directory, entries).entries
    with contextlib.suppress(OSError):  # unlike notes, nothing here is worth rescuing by hand
        for one in list(os.scandir(directory)):
            is_left = one.name.endswith(".tmp") and time.time() - one.stat().st_mtime > _LITTER_SECONDS
            if is_left or one.name.endswith(".damaged"):
                os.unlink(one.path)
    return stored
