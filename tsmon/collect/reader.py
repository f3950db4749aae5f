"""The thread of one source: it takes the source's changes and publishes snapshots."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Mapping

from tsmon.collect.jobs.job_set import JobSet
from tsmon.collect.layout import Layout
from tsmon.collect.notices import clock_notices, path_notices, skipped_log_notices
from tsmon.collect.run_set import RunSet
from tsmon.hosts.feed import JobFeed
from tsmon.model.run import Run
from tsmon.model.snapshot import Notice, Snapshot
from tsmon.sources.base import ENDED, QUIET, RUNNING, Changes, Clock, Source, Unreachable

_TICK_SECONDS = 1.0  # how often states are judged against the clock
_SLICE_SECONDS = 0.1  # of reading, after which what is there is published
_SLICE_PER_RUN = 0.001  # every step passes over all runs, so longer slices keep loading linear
_LONGEST_SLICE_SECONDS = 4.0
_TORN_CHECK_SECONDS = 0.5  # a command does not poll, and must see that a write has ended
_PACES = {"running": RUNNING, "stale": QUIET, "unreadable": QUIET, "finished": ENDED, "stopped": ENDED}


class Reader:
    """Other threads read `snapshot`, `undecided` and `failure`, which are only ever replaced."""

    def __init__(
        self,
        source: Source,
        typed: Mapping[str, str],
        several: bool,
        stale_after: float | None,
        on_change: Callable[[], None],
        clock: Clock,
        feed: JobFeed | None = None,
    ) -> None:
        """`typed`: each PATH as typed, by the source's name for it. `several`: tsmon has several PATHs.

        Without a `feed` it goes by the files alone, and looks at no job.
        """
        self.source = source
        self.typed = typed
        self.snapshot = Snapshot(loading=True)
        self.undecided = False  # a torn file may be a write under way, or a first reading is to come
        self.failure: Exception | None = None  # a fault of our own, which ended the thread
        self._on_change = on_change
        self._clock = clock
        self._layout = Layout(self.source, typed, several)
        self._runs = RunSet(self.source, self._layout, stale_after, clock)
        self.jobs = JobSet(self.source, self._runs, self._layout, feed)
        self._unapplied: deque[Changes] = deque()
        self._paces: dict[str, int] = {}
        self._outage = ""  # why the source is unreachable
        self._closed = False
        self._searching = True  # loading, and for more than long logs
        self._check_at = 0.0
        self._slice = 0.0  # seconds; none at first, to show the first run at once
        source.follow(list(typed))

    @property
    def roots(self) -> dict[str, str]:
        """The absolute path of each PATH as typed, with `host:` in front when remote."""
        found = dict(self._layout.roots)
        return {
            typed: self.source.prefix + found[name].path
            for name, typed in self.typed.items()
            if name in found
        }

    def start(self) -> None:
        # A daemon, as a call to a hung mount cannot be interrupted and must not delay quitting.
        threading.Thread(target=self._run, name="tsmon-reader", daemon=True).start()

    def close(self) -> None:
        self._closed = True
        self.jobs.close()
        self.source.close()

    def step(self) -> None:
        """Wait for changes, read for a moment, and publish."""
        try:
            self._take_changes()
            self._runs.read(self._slice)
            self._runs.assemble(self.snapshot.loading)
            if not self._searching or self._runs.only_long_logs_left:
                self.jobs.update(self._clock.time())
                self._runs.assemble(self.snapshot.loading)  # a job may have led to a run's log
        except Unreachable as error:
            if self._outage:
                self._clock.sleep(_SLICE_SECONDS)  # in case the source refuses without waiting
            self._outage = str(error)
        self._publish(self._clock.time())
        self._slice = self._next_slice()

    def _next_slice(self) -> float:
        size = max(len(self.snapshot.runs), len(self._runs.logs.files)) if self._searching else 0
        usual = min(_SLICE_SECONDS + _SLICE_PER_RUN * size, _LONGEST_SLICE_SECONDS)
        if self.snapshot.runs:
            return usual
        # Logs make no run until they have all been read.
        return min(2 * self._slice + _SLICE_PER_RUN, usual) if self._runs.has_backlog else self._slice

    def _take_changes(self) -> None:
        # The search reports often, and each report costs a pass over all runs and logs.
        deadline = self._clock.monotonic() + (self._slice - _SLICE_SECONDS) / 2
        self._unapplied.append(self.source.changes(self._wait_seconds()))
        self._outage = ""
        while (last := self._unapplied[-1]).scanning and self._clock.monotonic() < deadline:
            more = self.source.changes(0.0)
            self._unapplied[-1] = Changes(last.roots | more.roots, last.files | more.files, more.scanning)
        while self._unapplied:
            # It may read, so the changes are kept until that has succeeded.
            self._runs.apply(self._unapplied[0], self.snapshot.loading)
            self._unapplied.popleft()
        if self.undecided and (now := self._clock.time()) >= self._check_at:
            self._check_at = now + _TORN_CHECK_SECONDS
            self._runs.check_torn_files(now)

    def _run(self) -> None:
        try:
            while not self._closed:
                self.step()
        except Exception as error:
            self.failure = None if self._closed else error
            self._on_change()

    def _wait_seconds(self) -> float:
        if not self._outage and self._runs.has_backlog:
            return 0.0
        # A torn file and a run without files are both decided within two seconds.
        soon = self.undecided or self._runs.has_empty_runs or self.jobs.is_settling
        return _SLICE_SECONDS if soon else _TICK_SECONDS

    def _publish(self, now: float) -> None:
        runs = self._runs.judge(now, reachable=not self._outage)
        if self._outage:
            notices = [Notice(next(iter(self.typed.values()), ""), "unreachable", self._outage)]
        else:
            notices = list(path_notices(self._layout, self._runs.logs.files, self.source.prefix))
            notices += clock_notices(self._layout, runs)
            if not runs and self._runs.is_loaded:
                notices += skipped_log_notices(self._layout, self._runs.logs.files)
            self._set_paces(runs)
        loading = (
            self.snapshot.loading
            and not self._outage
            and not (self._runs.is_loaded and self.jobs.is_loaded(now))
        )
        self._searching &= loading and not (self._runs.only_long_logs_left and self.jobs.is_loaded(now))
        if not self._searching and not self.source.prefix:  # an ssh link can be dead before that shows
            self._runs.mark_watched(now)
        shown, jobs = self.jobs.complete(runs, now)
        in_use = self.jobs.paths_in_use(shown)
        pending = len(self._runs.unread) if loading else 0
        snapshot = Snapshot(tuple(shown), tuple(notices), loading, pending, jobs, self.jobs.elsewhere, in_use)
        changed, undecided = (
            snapshot != self.snapshot,
            self._runs.is_undecided(now) or self.jobs.is_undecided(now),
        )
        self.undecided |= undecided  # so that it is never false beside a snapshot for which it was true
        if changed:
            self.snapshot = snapshot
        self.undecided = undecided
        if changed:
            self._on_change()

    def _set_paces(self, runs: Mapping[str, Run]) -> None:
        before, self._paces = self._paces, {path: _pace(run) for path, run in runs.items()}
        if changed := {path: pace for path, pace in self._paces.items() if before.get(path) != pace}:
            self.source.pace(changed)


def _pace(run: Run) -> int:
    return RUNNING if run.closing else _PACES[run.state]
