"""Sorts PATHs by host and file system, so that one that hangs holds up no other."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tsmon.formats.log_formats import has_ambiguous_log_name
from tsmon.sources.disk.store import DiskStore
from tsmon.sources.local import LocalSource

if TYPE_CHECKING:  # most calls have no host, and are spared the import
    from tsmon.sources.ssh.source import SshSource

_REMOTE = re.compile(r"((?:[^/:@]+@)*(?:\[[^/\]]+\]|[^/:\[]+)):(.*)", re.DOTALL)
_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*://")
_STAT_SECONDS = 0.2  # a PATH that takes longer to answer gets a reader of its own


class Route(NamedTuple):
    source: LocalSource | SshSource
    roots: dict[str, str]  # each PATH as typed, by the name that the source knows it under


class _Location(NamedTuple):
    device: int
    exists: bool
    is_log: bool


def refuse_urls(paths: Iterable[str]) -> None:
    """Raises ValueError for a URL, whose scheme would otherwise be taken for an ssh host."""
    for path in paths:
        if _URL.match(path) and not os.path.lexists(path):
            raise ValueError(
                f"{path}: URLs are not supported; give a local path, or [user@]host:path for ssh"
            )


def route(paths: Iterable[str], poll: float | None) -> list[Route]:
    paths = list(dict.fromkeys(paths))
    refuse_urls(paths)
    locations = _locate(paths)
    hosts: dict[str, dict[str, str]] = {}
    disks: dict[object, dict[str, str]] = {}
    logs: list[tuple[str, object]] = []
    for path in paths:
        location = locations.get(path)
        if (remote := _REMOTE.fullmatch(path)) and not (location and location.exists):
            hosts.setdefault(remote[1], {})[remote[2]] = path
        elif location and location.is_log:
            logs.append((path, next(reversed(disks), None)))
        else:
            disks.setdefault(location.device if location else path, {})[path] = path
    # A console log is often on another disk than its run, and only the same reader can assign it to that run.
    for path, disk in logs:
        disks.setdefault(next(iter(disks), None) if disk is None else disk, {})[path] = path
    routes = [Route(LocalSource(poll), roots) for roots in disks.values()]
    if hosts:
        from tsmon.sources.ssh.source import SshSource

        routes += [Route(SshSource(host, poll), roots) for host, roots in hosts.items()]
    return routes


def connect(routes: Sequence[Route]) -> None:
    """Open the ssh connections, which may prompt on the terminal."""
    if hosts := [source for source, _ in routes if not isinstance(source, LocalSource)]:
        from tsmon.sources.ssh.source import connect_all

        connect_all(hosts, alone=len(routes) == 1)


def _locate(paths: list[str]) -> dict[str, _Location]:
    """The locations of those paths that answer in time.

    A `stat` on a hung mount never returns. Python joins the threads of a pool at exit, so this uses a
    daemon thread, and starts another for the remaining paths whenever one gets stuck.
    """
    locations: dict[str, _Location] = {}
    waiting = paths[::-1]

    def work() -> None:
        while waiting:
            try:
                path = waiting.pop()
            except IndexError:  # a thread that was given up on has come back and taken the last
                return
            locations[path] = _location(path)

    while waiting:
        thread = threading.Thread(target=work, name="tsmon-locate", daemon=True)
        thread.start()
        answered = -1
        while thread.is_alive() and answered < len(locations):
            answered = len(locations)
            thread.join(_STAT_SECONDS)
    return dict(locations)


def _location(path: str) -> _Location:
    nearest = whole = os.path.abspath(os.path.expanduser(path))
    while True:
        try:
            info = DiskStore().stat(nearest)
        except (OSError, ValueError):
            nearest = os.path.dirname(nearest)
        else:
            exists = nearest == whole
            is_file = info.kind == "file" if exists else has_ambiguous_log_name(os.path.basename(path))
            return _Location(info.device, exists, is_file and not path.endswith(".json"))
