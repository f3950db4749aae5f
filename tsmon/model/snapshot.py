"""All the runs at one moment."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from tsmon.model.job import Job
from tsmon.model.run import Run


class Notice(NamedTuple):
    """Something about a PATH as a whole. `message` is a whole line that names it."""

    path: str  # as typed
    kind: Literal["missing", "unreachable", "problem"]
    message: str


class Snapshot(NamedTuple):
    runs: tuple[Run, ...] = ()  # by name, numbers in natural order
    notices: tuple[Notice, ...] = ()
    loading: bool = False  # the first pass over the PATHs is still under way
    pending: int = 0  # runs found whose state files are yet to be read
    jobs: Mapping[str, Job] = {}  # by run path. Kept apart, so that a new sample makes no new Run
    jobs_elsewhere: int = 0  # the user's training jobs, counted only while there is no run to show
    in_use: frozenset[str] = frozenset()  # the paths that live processes were given or have open
    notes_missing: bool = False  # some of the user's notes could not be read
    roots: tuple[str, ...] = ()  # the PATHs, absolute
    awaited: frozenset[str] = frozenset()  # runs whose script may start another training, if that is asked
