"""What a run is known by, wherever it lies: what it holds and when it began."""

from __future__ import annotations

from typing import NamedTuple


class Written(NamedTuple):
    """The times of a state file, or of a log, by the clock of its file system."""

    step: int | None  # None for a log
    mtime: float  # a move keeps it, and so do `cp -a` and `rsync -a`
    ctime: float  # only a rename of its directory keeps it
    inode: int = 0  # no part of an identity. Notes of format 1 name their run by it


class Point(NamedTuple):
    metric: str
    row: int  # its place in the series, which holds when a console log's steps are corrected
    step: float
    value: float


class RunIdentity(NamedTuple):
    """Plain data, to be stored as JSON. It grows with its run, so `==` does not tell whether two are of one
    run: `analysis/identity.py` does.
    """

    points: tuple[Point, ...] = ()  # a few of the rows that a resume leaves as they are
    durations: tuple[Point, ...] = ()  # such as `eval_runtime`. A copy has the same, but a rerun does not
    began: tuple[float, float] | None = None  # the step and Unix time of the first row that logged a time
    files: tuple[Written, ...] = ()
    output_dir: str = ""  # as the job was given it, which a move does not change
    step: int = 0
    updated: float = 0.0
    status: str = "running"
