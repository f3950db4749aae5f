"""The Python processes of a host."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping
from typing import NamedTuple

from tsmon.hosts import proc
from tsmon.hosts.description import bare_process, describe
from tsmon.hosts.report import Process, Usage

SECOND_READING_SECONDS = 0.5  # so that a single command can tell a working process from an idle one

_EARLY = 0.9  # a reading is due once this share of its interval has passed
_YOUNG_SECONDS = 600  # a job imports torch, makes its directory and starts W&B some time after its start
MAX_PROCESSES = 1000  # that are reported; a report must fit in one message
_IDLE_PERCENT = 0.5  # the helper threads of a deadlocked process still use up to 0.4%


class _CpuReading(NamedTuple):
    usage: Usage
    taken: float  # by the monotonic clock, as is `idle_since`
    cpu_ticks: int
    idle_since: float | None


class ProcessTable:
    """Each process is looked at once, when it appears, so a scan costs little. Not thread-safe."""

    def __init__(self) -> None:
        self._known: dict[int, Process] = {}
        self._others: set[int] = set()  # pids that were looked at and are of no interest
        self._new: set[int] = set()  # first seen in the last scan: a fork may yet become Python
        self._readers: dict[str, int] | None = None
        self._readings: dict[tuple[int, int], _CpuReading] = {}

    def listing(self, wanted: Collection[int]) -> tuple[Process, ...]:
        """A checkpoint is in the `paths` of only one of them, as hundreds of workers may share it."""
        listed = []
        seen: set[str] = set()
        for process in sorted(self._known.values()):
            listed.append(process._replace(paths=tuple(path for path in process.paths if path not in seen)))
            seen.update(process.paths)
        listed.sort(key=lambda one: (one.pid not in wanted, not one.paths, not one.may_train))
        return tuple(sorted(listed[:MAX_PROCESSES]))

    def is_listed(self, pid: int) -> bool:
        return pid in self._known

    def has_ended(self, pid: int) -> bool:
        """False for a process that is not listed."""
        known = self._known.get(pid)
        if known is None:
            return False
        now = proc.stat(pid)
        return now is None or now.start_ticks != known.start_ticks

    def scan(self, wanted: Collection[int] = (), afresh: bool = True) -> None:
        """Take in the processes that are new, and drop those that have ended."""
        present = proc.pids()
        for pid in list(self._known):
            # A zombie and a reused pid are still in /proc, so those that matter are checked one by one.
            if (pid in wanted or pid not in present or self._known[pid].may_train) and self.has_ended(pid):
                del self._known[pid]
        self._others &= present
        new = present - self._others - self._known.keys()
        self._others |= new
        self._look_at(new | (self._new & self._others), afresh)
        self._new = new

    def refresh_all(self) -> None:
        self._look_at({*self._known, *self._others}, afresh=True)

    def refresh_young(self, among: Collection[int] | None, now: float) -> None:
        young = {pid for pid, one in self._known.items() if now - one.started < _YOUNG_SECONDS}
        self._look_at(young if among is None else young.intersection(among), afresh=False)

    def usage(self, pids: Collection[int], interval: float) -> tuple[Usage, ...]:
        """Each process is read every `interval` seconds, but soon after its first reading."""
        # The monotonic clock stands still while the machine sleeps, as the processes do.
        now, before, self._readings = time.monotonic(), self._readings, {}
        for pid in sorted(pids):
            if (stat := proc.stat(pid)) is None:
                continue
            last = before.get(key := (pid, stat.start_ticks))
            wait = SECOND_READING_SECONDS if last and last.usage.cpu_percent is None else interval
            is_recent = last and now - last.taken < wait * _EARLY
            self._readings[key] = last if last and is_recent else _next_reading(pid, stat, last, now)
        return tuple(reading.usage for reading in self._readings.values())

    def _look_at(self, pids: Collection[int], afresh: bool) -> None:
        """`afresh`: also find out again which process reads each pipe, which looks at every process."""
        self._readers = None if afresh else self._readers
        for pid in pids:
            process = describe(pid, self._known.get(pid), self._pipe_readers)
            # One that ends while it is read is half described, so what was known stays.
            if process and (stat := proc.stat(pid)) and stat.start_ticks == process.start_ticks:
                self._add(process)
                if (
                    process.script
                    and process.script not in self._known
                    and (script := proc.stat(process.script))
                ):
                    self._add(bare_process(process.script, script, "script"))

    def _add(self, process: Process) -> None:
        self._known[process.pid] = process
        self._others.discard(process.pid)

    def _pipe_readers(self) -> Mapping[str, int]:
        if self._readers is None:
            self._readers = {proc.link(pid, "fd/0"): pid for pid in sorted(proc.pids(), reverse=True)}
        return self._readers


def _next_reading(pid: int, stat: proc.Stat, last: _CpuReading | None, now: float) -> _CpuReading:
    megabytes = stat.memory >> 20 << 20  # rounded, like the other figures, so that small changes send nothing
    usage, idle_since = Usage(pid, stat.state if stat.state in "TD" else "", megabytes), None
    if last:
        percent = 100 * (stat.cpu_ticks - last.cpu_ticks) / proc.TICKS / (now - last.taken)
        usage = usage._replace(cpu_percent=float(round(percent)))
        if percent < _IDLE_PERCENT:
            idle_since = last.idle_since or last.taken
            usage = usage._replace(idle_since=round(time.time() - now + idle_since))
    return _CpuReading(usage, now, stat.cpu_ticks, idle_since)
