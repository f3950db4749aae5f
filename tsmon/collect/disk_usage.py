"""Measures runs on demand, here or over ssh. Nothing in this module runs at idle."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tsmon.analysis.spare import Need, Surroundings, judge, needs_of_runs, path_ends
from tsmon.collect.files import Files
from tsmon.formats.checkpoint_files import file_kind, folder_kind, weights_in_optimizer
from tsmon.frameworks.files import is_checkpoint
from tsmon.model.disk import Contents, DiskUse, File
from tsmon.model.run import Run
from tsmon.model.snapshot import Snapshot
from tsmon.sources.base import Unreachable
from tsmon.sources.disk.store import DiskEntry
from tsmon.text import natural_key

_AT_ONCE = 8  # listings under way on a host, as each is a round trip

_Listings = Mapping[str, list[DiskEntry] | Exception]


def measure(
    files: Files, runs: Sequence[Run], snapshot: Snapshot, now: float, around: Sequence[str] = ()
) -> dict[str, DiskUse]:
    """By run path. It blocks, and any thread may call it. What cannot be listed is among the `problems`.

    Links and files that lead to checkpoints are looked for in and near the directories `around`.
    """
    others = {run.path for run in snapshot.runs}
    listings = _list_trees(files, [run.path for run in runs])
    outside = _surroundings(files, snapshot, around)
    return {
        run.path: judge(run, snapshot.jobs.get(run.path), *_split(run.path, listings, others), outside, now)
        for run in runs
    }


def _surroundings(files: Files, snapshot: Snapshot, around: Sequence[str]) -> Surroundings:
    needs: dict[int | str, set[Need]] = defaultdict(set)
    for notice in snapshot.notices:
        if notice.kind != "problem":
            return Surroundings(needs, f"runs in {notice.path} may need it, and could not be read")
    if snapshot.notes_missing:
        return Surroundings(needs, "your notes could not be read")
    try:
        for key, need in (*needs_of_runs(snapshot.runs), *_needs(files, snapshot, around)):
            needs[key].add(need)
    except (OSError, Unreachable) as error:
        return Surroundings(needs, f"links to it could not be looked for: {error}")
    return Surroundings(needs, None)


def _needs(files: Files, snapshot: Snapshot, around: Sequence[str]) -> Iterator[tuple[int | str, Need]]:
    for source, inode, text in files.references(around):
        need = Need(f"{source} refers to it")
        yield from ((key, need) for key in ([inode] if inode else path_ends(text)))
    in_use = Need("a live process uses it")
    yield from ((end, in_use) for path in snapshot.in_use for end in path_ends(path))
    for folder in set(map(posixpath.dirname, snapshot.in_use)):  # a run may be known by a link's name
        with suppress(OSError):
            used = (one for one in files.list(folder) if f"{folder}/{one.name}" in snapshot.in_use)
            yield from ((one.inode, in_use) for one in used)


def _list_trees(files: Files, tops: Iterable[str]) -> _Listings:
    """Level by level, and never through a link."""

    def listing(path: str) -> list[DiskEntry] | Exception:
        try:
            return files.list(path)
        except (NotADirectoryError, FileNotFoundError):  # a run that is only a log, or a queued job
            return []
        except (OSError, Unreachable) as error:
            return error

    listings: dict[str, list[DiskEntry] | Exception] = {}
    level = list(tops)
    with ThreadPoolExecutor(_AT_ONCE, "tsmon-du") as pool:
        while level := [path for path in dict.fromkeys(level) if path not in listings]:
            local = all(path.startswith("/") for path in level)
            found = list(map(listing, level) if local else pool.map(listing, level))
            listings.update(zip(level, found, strict=True))
            level = [
                posixpath.join(path, entry.name)
                for path, entries in zip(level, found, strict=True)
                if isinstance(entries, list)
                for entry in entries
                if entry.is_directory
            ]
    return listings


def _split(path: str, listings: _Listings, runs: Collection[str]) -> tuple[list[Contents], Contents]:
    """A run's checkpoints in order, and the rest of it."""
    entries = listings[path]
    if isinstance(entries, Exception):
        return [], Contents(path, (), (_problem(path, entries),))
    named = {
        one.name: one for one in entries if is_checkpoint(one.name) and (one.is_directory or one.is_link)
    }
    checkpoints = []
    for name in sorted(named, key=natural_key):
        inside, itself = posixpath.join(path, name), _file("", named[name])._replace(kind="setup")
        found = _contents(inside, listings, ()) if named[name].is_directory else Contents(inside, ())
        checkpoints.append(found._replace(files=(itself, *found.files)))
    return checkpoints, _contents(path, listings, runs, named)


def _contents(top: str, listings: _Listings, runs: Collection[str], apart: Collection[str] = ()) -> Contents:
    """Without the runs in it, and without the names that are measured `apart`."""
    files, problems, waiting = [], [], [""]
    while waiting:
        folder = waiting.pop()
        path = posixpath.join(top, folder) if folder else top
        if isinstance(entries := listings[path], Exception):
            problems.append(_problem(path, entries))
            continue
        for entry in entries:
            name = posixpath.join(folder, entry.name)
            if name not in apart and posixpath.join(top, name) not in runs:
                files.append(_file(name, entry))
                waiting += [name] if entry.is_directory else []
    hidden = weights_in_optimizer([file.name for file in files])
    files = [file._replace(kind="weights") if file.name in hidden else file for file in files]
    return Contents(top, tuple(files), tuple(problems))


def _file(name: str, entry: DiskEntry) -> File:
    kind = folder_kind(name) if entry.is_directory else file_kind(name)
    is_shared = entry.links > 1 and not entry.is_directory
    return File(
        name, kind, entry.size, entry.disk_bytes, (entry.device, entry.inode), is_shared, entry.is_link
    )


def _problem(path: str, error: Exception) -> str:
    return f"cannot list {path}: {getattr(error, 'strerror', None) or error}"
