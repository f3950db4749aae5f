"""The notes as every front end uses them. The disk is touched only by daemon threads, as a home can hang."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence

from tsmon.analysis.identity import identify
from tsmon.analysis.notes import Keys, combined, folders_of, upwards, with_notes
from tsmon.analysis.roles import corrected
from tsmon.model.identity import Place
from tsmon.model.notes import Dated, Edit, Entry, Notes, merged, new_key
from tsmon.model.run import Run
from tsmon.model.snapshot import Notice, Snapshot
from tsmon.userdata import notes_file
from tsmon.userdata.merged_files import list_files
from tsmon.userdata.owners import Owners, RealPaths

_POLL_SECONDS = 2.0  # between listings of the store, to see what other programs saved


class Notebook:
    """Any thread may call it. No call waits for the disk longer than `timeout` seconds."""

    def __init__(self, timeout: float, directory: str | None = None, roles: Mapping[str, str] = {}) -> None:
        """`roles` are those of `--role`, which go before the stored ones."""
        self._roles = roles
        self.directory = directory or notes_file.default_directory()
        self._timeout = timeout
        self._on_change: Callable[[], None] = lambda: None
        self._lock = threading.Lock()
        self._storing = threading.Lock()  # may be held for as long as the disk hangs
        self._closed = threading.Event()
        self._notes: Notes = {}
        self._problems: tuple[str, ...] = ()  # of reading
        self._unsaved: str | None = None  # why the last save failed
        self._saves: list[threading.Thread] = []
        self._clock = 0.0  # the time of the latest edit
        self._follows = False  # else it saves only on an edit
        self._real_paths = RealPaths()
        self._asked: set[str] = set()  # the paths that have been, or are being, resolved
        self._owners = Owners(self._real_paths, self._wait_for)
        self._keys: dict[str, Keys] = {}  # by real path, as of the last snapshot
        self._applied: dict[Run, tuple[object, Run]] = {}  # with what each result was made from
        self._applied_with: Notes = {}
        self._first_read = _in_background(self._read)
        self._first_read_by = time.monotonic() + timeout

    @property
    def notes(self) -> Notes:
        self._first_read.join(max(self._first_read_by - time.monotonic(), 0))
        return self._notes

    @property
    def problems(self) -> tuple[str, ...]:
        """Whole lines. That of a failed save stays until its edit is stored, which `follow` keeps trying."""
        hung = [f"the notes in {self.directory} do not answer"] if self._first_read.is_alive() else []
        return (*filter(None, [self._unsaved]), *hung, *self._problems)

    def follow(self, on_change: Callable[[], None], poll: float = _POLL_SECONDS) -> None:
        """Keep reading what others save. `on_change` is called from other threads when `apply` has news."""
        self._on_change, self._follows = on_change, True
        _in_background(lambda: self._poll(poll))

    def apply(self, snapshot: Snapshot) -> Snapshot:
        """With each run's note, tags and `hidden`, and a notice for each problem. No run is left out.

        A run that did not change, and whose notes did not, is the same object as in the last result.
        """
        runs = snapshot.runs
        if self.notes or self._roles:
            self._resolve_soon({run.path for run in runs if run.reachable})
            self._keys, renewed = self._owners.find(self._notes, snapshot)
            if renewed:
                self._take(renewed)
            if renewed and self._follows:
                self._soon(self._store)
            with self._lock:
                runs = self._with_notes(runs)
        notices = (Notice(self.directory, "problem", problem) for problem in self.problems)
        return snapshot._replace(
            runs=runs, notices=(*snapshot.notices, *notices), notes_missing=bool(self.problems)
        )

    def entry(self, path: str, runs: Sequence[Run] = ()) -> Entry:
        """What applies to a folder's path with "/" at its end, or to a run's. One not in `runs` is gone."""
        notes, bare = self.notes, path.removesuffix("/")
        self._resolve_soon({bare})
        own = () if path.endswith("/") else self._keys_at(self._real_paths.known.get(path, path), bool(runs))
        return combined(notes, own, folders_of(bare, self._real_paths.known))

    def edit(self, paths: Collection[str], edit: Edit, runs: Sequence[Run] = ()) -> None:
        """Change the notes of runs, or of folders with "/" at their end. Returns at once.

        `runs` are those affected. Their last writes count as before the edit, whatever their server's clock.
        """
        now = max([time.time(), *(run.updated for run in runs if run.updated and edit.hidden)])
        with self._lock:
            self._clock = now = max(now, math.nextafter(self._clock, math.inf))
        self._soon(lambda: self._save(paths, edit, runs, now))

    def close(self, timeout: float = 0) -> str | None:
        """Wait for the edits to be saved. Returns why they were not, as a whole line."""
        self._closed.set()
        deadline = time.monotonic() + timeout
        for thread in self._saves:
            thread.join(max(deadline - time.monotonic(), 0))
        if any(thread.is_alive() for thread in self._saves):
            return f"the notes may not be saved: {self.directory} does not answer"
        return self._unsaved

    def _with_notes(self, runs: tuple[Run, ...]) -> tuple[Run, ...]:
        before, self._applied, real_paths = self._applied, {}, self._real_paths.known
        is_current, self._applied_with = self._notes is self._applied_with, self._notes
        for run in runs:
            keys, real = self._keys.get(real_paths.get(run.path, run.path), Keys()), real_paths.get(run.path)
            made_from, known = before.get(run, (None, run))
            if made_from != (keys, real) or not is_current:
                stored = combined(self._notes, keys.own, folders_of(run.path, real_paths)).roles
                if roles := {**{role: name.value for role, name in stored.items()}, **self._roles}:
                    known = corrected(run, roles)
                known = with_notes(known, keys, self._notes, real_paths)
            self._applied[run] = (keys, real), known
        return tuple(known for _, known in self._applied.values())

    def _keys_at(self, real: str, has_run: bool) -> Sequence[str]:
        if has_run:
            return self._keys.get(real, Keys()).own
        return [key for key, entry in self._notes.items() if (entry.path or key) == real]

    def _soon(self, save: Callable[[], None]) -> None:
        with self._lock:
            self._saves = [*filter(threading.Thread.is_alive, self._saves), _in_background(save)]

    def _resolve_soon(self, paths: set[str]) -> None:
        if new := paths - self._asked:
            self._asked |= new
            self._wait_for(lambda: list(map(self._real_paths.resolve, new)))

    def _wait_for(self, work: Callable[[], object]) -> None:
        began = time.monotonic()

        def work_and_tell() -> None:
            work()
            if time.monotonic() - began >= self._timeout / 2:  # the caller may have gone on without it
                self._on_change()

        _in_background(work_and_tell).join(self._timeout)

    def _poll(self, seconds: float) -> None:
        self._first_read.join()
        self._on_change()
        seen: list[str] | None = None
        while not self._closed.wait(seconds):
            try:
                names = list_files(self.directory)
            except OSError:
                names = None
            if self._unsaved:
                self._store()
            elif names != seen or self._problems:
                seen = names
                self._read()

    def _read(self) -> None:
        reading = notes_file.read(self.directory)
        set_aside = tuple(problem for problem in self._problems if problem.endswith(".damaged"))
        self._take(reading.entries, (*set_aside, *reading.problems))

    def _take(self, notes: Notes, problems: tuple[str, ...] | None = None) -> None:
        with self._lock:
            before = self._notes, self._problems
            if (both := merged((self._notes, notes))) != self._notes:
                self._notes = both
            self._problems = self._problems if problems is None else problems
            changed = before != (self._notes, self._problems)
        if changed:
            self._on_change()

    def _save(self, paths: Collection[str], edit: Edit, runs: Sequence[Run], now: float) -> None:
        stored, resolve = self.notes, self._real_paths.resolve
        places = [Place(resolve(run.path), identify(run)) for run in runs]
        own = {place.path: tuple(self._keys_at(place.path, True)) or (new_key(place),) for place in places}
        placed = {
            key: Entry(place=Dated(at, place), stamp=Dated(at, ""))
            for place in places
            for key in own[place.path]
            for at in [max(now, stored.get(key, Entry()).next_time)]
        }
        changes: dict[str, Entry] = {}
        for path in paths:
            real = resolve(path.removesuffix("/"))
            keys = (
                [f"{real}/"] if path.endswith("/") else own.get(real) or self._keys_at(real, False) or [real]
            )
            # An edit must win over what the user has seen, even if a fast clock dated that.
            seen = (
                stored[key] for key in (*keys, *(f"{above}/" for above in upwards(real))) if key in stored
            )
            changes |= dict.fromkeys(keys, edit.at(max([now, *(entry.next_time for entry in seen)])))
        self._take(merged((changes, placed)))
        self._keys = self._keys | {path: Keys(keys) for path, keys in own.items()}
        self._store()

    def _store(self) -> None:
        """Everything in memory, so that a save that works makes up for those that failed."""
        with self._storing:
            before = self._unsaved
            try:
                saved = notes_file.save(self.directory, self._notes)
            except OSError as error:
                self._unsaved = f"the notes were not saved in {self.directory}: {error.strerror}"
            else:
                self._unsaved = None
                self._take(saved.entries, saved.problems)
        if before != self._unsaved:
            self._on_change()


def _in_background(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name="tsmon-notes", daemon=True)
    thread.start()
    return thread
