"""Files on this machine."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import islice
from queue import Empty, SimpleQueue

from tsmon.sources.base import Span, read_one
from tsmon.sources.directories import Entry, list_directory
from tsmon.sources.references import Reference, find_references
from tsmon.sources.scanner import RUNNING, Changes, Tree
from tsmon.sources.spans import digest_span, read_spans
from tsmon.sources.watcher import Watcher

_WATCHED_DIRECTORIES = 400  # setting up watches stops every thread, for about 0.1 ms each


class LocalSource:
    prefix = ""
    skew = 0.0

    def __init__(self, poll: float | None = None) -> None:
        self._tree = Tree(poll)
        self.calls = self._tree.calls
        self._hints: set[str] = set()
        self._woken = False
        self._watcher: Watcher | None = None
        self._watched_revision = -1
        self._reported_scanning = True
        self._requests: SimpleQueue[Callable[[], object]] = SimpleQueue()  # for the thread that owns the tree

    def follow(self, roots: Sequence[str]) -> None:
        self._requests.put(partial(self._tree.follow, roots))

    def pace(self, paces: Mapping[str, int]) -> None:
        self._requests.put(partial(self._tree.pace, paces))

    def rescan(self) -> None:
        self._requests.put(self._tree.rescan)

    def check(self, paths: Sequence[str]) -> None:
        self._requests.put(partial(self._hints.update, paths))

    def wake(self) -> None:
        self._requests.put(self._note_wake)

    def job_channel(self, receive: Callable[[object], None]) -> None:
        return None

    def start_events(self) -> None:
        if self._watcher is None:
            self._watcher = Watcher(
                on_hints=lambda paths: self._requests.put(partial(self._hints.update, paths)),
                on_gap=lambda: self._requests.put(self._tree.poll_now),
            )

    def changes(self, timeout: float) -> Changes:
        deadline = time.monotonic() + timeout
        while True:
            self._run_requests(min(self._tree.wait(), deadline - time.monotonic()))
            changes = self._tree.poll(self._hints)
            self._hints.clear()
            scan_ended = self._reported_scanning and not changes.scanning
            self._reported_scanning = changes.scanning
            if self._watcher and not changes.scanning and self._watched_revision != self._tree.revision:
                self._watched_revision = self._tree.revision
                directories = dict.fromkeys(islice(self._tree.worth_watching(), _WATCHED_DIRECTORIES))
                self._watcher.watch(list(directories), live=bool(self._tree.runs(RUNNING)))
            if changes.roots or changes.files or scan_ended or self._woken or time.monotonic() >= deadline:
                self._woken = False
                return changes

    def _note_wake(self) -> None:
        self._woken = True

    def _run_requests(self, timeout: float) -> None:
        try:
            self._requests.get(timeout=max(timeout, 0.0))()
            while True:
                self._requests.get_nowait()()
        except Empty:
            pass

    def read(self, spans: Sequence[Span]) -> list[bytes | OSError]:
        by_path: dict[str, list[Span]] = {}
        for span in spans:
            by_path.setdefault(span.path, []).append(span)
        read = self.calls.map(lambda path: self._read_file(by_path[path]), by_path)
        return [read[span.path][span] for span in spans]

    def _read_file(self, spans: list[Span]) -> Mapping[Span, bytes | OSError]:
        try:
            data = self.calls.make(read_spans, spans[0].path, [span[1:] for span in spans])
        except OSError as error:
            return dict.fromkeys(spans, error)
        return dict(zip(spans, data, strict=True))

    def read_thinned(self, span: Span) -> tuple[bytes, int]:
        data = read_one(self, *span)  # the parser skips bars faster than they could be taken out
        return data, len(data)

    def digest(self, span: Span) -> int:
        return digest_span(self.calls, *span)

    def list_directory(self, path: str) -> list[Entry]:
        return list_directory(path)

    def references(self, paths: Sequence[str]) -> list[Reference]:
        return find_references(paths)

    def size(self, path: str) -> int:
        return os.path.getsize(path)

    def close(self) -> None:
        if self._watcher:
            self._watcher.close()
        self.wake()
