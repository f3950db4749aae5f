"""The journal as a monitor uses it. Only a daemon thread touches the disk, as a home can hang.

Failing to read or write it is never an error: tsmon then knows what it can see, and no more.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable

from tsmon.model.journal import Observation, Observations
from tsmon.userdata import journal_file
from tsmon.userdata.merged_files import list_files, user_directory
from tsmon.userdata.owners import RealPaths

_WAIT_SECONDS = 1.5  # for the first reading, and for the last save
_LOOK_SECONDS = 0.1  # for a look at an old path
_SMALL_BYTES = 100_000  # are parsed in about 3 ms
_POLL_SECONDS = 5.0  # between listings, to see what others have saved
_PROGRESS_SECONDS = 30.0  # between saves of what can wait, and between tries after a failure
_REST_SECONDS = 0.5  # after a save, so that a sweep that fails at once makes few


class Journal:
    """The `Memory` of `collect/recall.py`. Any thread may call it."""

    def __init__(self, drawn: threading.Event | None = None) -> None:
        """`drawn` is set after the first frame. A large journal waits for that, as parsing holds the GIL."""
        self._drawn = drawn
        self.directory = user_directory("XDG_STATE_HOME", "journal")
        self.entries: Observations = {}
        self._unsaved: dict[str, Observation] = {}
        self._lock = threading.Lock()
        self._urgent = threading.Event()
        self._closed = threading.Event()
        self._paths, self._asked = RealPaths(), set[str]()
        self._names: list[str] = []
        self._loading_until = float("inf")
        self._on_change: Callable[[], None] = lambda: None
        self._thread = threading.Thread(target=self._run, name="journal", daemon=True)

    @property
    def is_loading(self) -> bool:
        return time.monotonic() < self._loading_until

    def start(self, on_change: Callable[[], None]) -> None:
        self._on_change, self._loading_until = on_change, time.monotonic() + _WAIT_SECONDS
        self._thread.start()

    def record(self, news: Observations, urgent: bool) -> None:
        """What is not urgent joins `entries` only when it is saved, within half a minute."""
        with self._lock:
            self._unsaved.update(news)
        if urgent:
            self._take(news)
            self._urgent.set()

    def is_vacant(self, path: str) -> bool:
        """Whether nothing is left at a run's old path. False on another host, or if its disk hangs."""
        if path.startswith("/") and path not in self._asked:
            self._asked.add(path)
            look = threading.Thread(target=self._paths.resolve, args=(path,), name="journal", daemon=True)
            look.start()
            look.join(_LOOK_SECONDS)
        return self._paths.known.get(path) in self._paths.vacant

    def close(self) -> None:
        self._closed.set()
        self._urgent.set()
        if self._thread.is_alive() and not self._loading_until:
            self._thread.join(_WAIT_SECONDS)

    def _run(self) -> None:
        if self._drawn and self._size() > _SMALL_BYTES:
            self._drawn.wait(_WAIT_SECONDS)
            self._loading_until = time.monotonic() + _WAIT_SECONDS
        self._read()
        self._loading_until = 0.0
        self._on_change()
        due = time.monotonic() + _PROGRESS_SECONDS
        while not self._closed.is_set():
            if self._urgent.wait(_POLL_SECONDS) or time.monotonic() >= due:
                self._urgent.clear()
                self._save()
                due = time.monotonic() + _PROGRESS_SECONDS
                self._closed.wait(_REST_SECONDS)
            else:
                self._read()
        self._save()

    def _size(self) -> int:
        try:
            return sum(os.path.getsize(f"{self.directory}/{name}") for name in list_files(self.directory))
        except OSError:
            return 0

    def _read(self) -> None:
        with contextlib.suppress(OSError):
            if (names := list_files(self.directory)) != self._names:
                self._names = names
                self._take(journal_file.read(self.directory).entries)

    def _save(self) -> None:
        with self._lock:
            news, self._unsaved = self._unsaved, {}
        try:
            if news:
                self._take(journal_file.save(self.directory, news))
        except OSError:
            with self._lock:
                self._unsaved = dict(journal_file.merged((self._unsaved, news)))

    def _take(self, entries: Observations) -> None:
        with self._lock:
            both = journal_file.merged((self.entries, entries))
            if both == self.entries:
                return
            self.entries = both
        self._on_change()
