"""Which processes and which Slurm job are a run's. Times are by the clock of the run's host."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from tsmon.collect.logs.log_info import LogInfo
from tsmon.collect.tracker import Tracker
from tsmon.hosts.report import Process, Report, SlurmJob

CLOCK_SLACK = 2.0  # between the times of a process or a job and those of its files
_RESUBMITTED_SECONDS = 60.0
_EVENT_FILE = re.compile(r"events\.out\.tfevents\.([0-9]{1,12})\.(.+)\.([0-9]{1,9})\.[0-9]+(?:\.v2)?")


class EventWriter(NamedTuple):
    """From the name of an event file."""

    time: float
    host: str
    pid: int


class Traces(NamedTuple):
    """What a run's files tell of whoever writes them. Paths have their links resolved."""

    directory: str
    logs: Collection[str]  # those that show its training
    writer: EventWriter | None
    first_saved: float | None
    written: float


class ProcessTie(NamedTuple):
    processes: Sequence[Process]  # the one that writes the run comes first, and launchers last
    strength: int
    certain: bool  # else they may be an evaluation or an upload that only names the run's directory


class ProcessIndex:
    def __init__(self, host: str, processes: Iterable[Process]) -> None:
        self.by_pid = {process.pid: process for process in processes}
        self._host = host
        self._by_inner_pid: defaultdict[int, list[Process]] = defaultdict(list)
        self._by_parent: defaultdict[int, list[Process]] = defaultdict(list)
        self._by_path: defaultdict[str | None, list[Process]] = defaultdict(list)
        self._titled = [one for one in self.by_pid.values() if one.has_title and not one.output_dir]
        for process in self.by_pid.values():
            if process.role == "python":
                self._by_inner_pid[process.inner_pid].append(process)
                self._by_parent[process.parent].append(process)
                for path in {process.output_dir, *process.directories, *process.logs}:
                    self._by_path[path].append(process)

    def is_alive(self, process: Process) -> bool:
        found = self.by_pid.get(process.pid)
        return found is not None and found.key == process.key

    def holders(self, log: str) -> list[Process]:
        return [process for process in self._by_path.get(log, ()) if log in process.logs]

    def tie(self, traces: Traces) -> ProcessTie | None:
        """The processes that show the strongest sign of writing the run. `signs` has the strongest first."""
        near = self._by_path.get(traces.directory, ())
        named = [process for process in near if process.output_dir == traces.directory]
        printing = [one for log in traces.logs for one in self.holders(log) if _may_write(one, traces)]
        signs = (
            (self._writers(traces), True),
            ([process for process in printing if process in named], True),
            ([process for process in printing if process.may_train], True),
            ([process for process in named if process.uses_torch], False),
            (named, False),
            (printing, True),
            ([process for process in near if process.uses_torch], False),
        )
        for weakness, (found, certain) in enumerate(signs):
            if found:
                certain = certain or any(_began_it(process, traces) for process in found)
                return ProcessTie(self._with_ranks(found), len(signs) - weakness, certain)
        return self._by_working_directory(traces)

    def _by_working_directory(self, traces: Traces) -> ProcessTie | None:
        """For a process whose title hides its arguments, if no other such process could be meant."""
        found = [
            process
            for process in self._titled
            if process.started <= traces.written
            and (process.cwd == os.path.dirname(traces.directory) or _leads_to(process, traces))
        ]
        return ProcessTie(found, 0, False) if len(found) == 1 else None

    def _writers(self, traces: Traces) -> list[Process]:
        if not (writer := traces.writer):
            return []
        return [
            process
            for process in self._by_inner_pid.get(writer.pid, ())
            if process.started <= writer.time + CLOCK_SLACK  # else the pid has been reused
            and (
                _leads_to(process, traces)
                or (process.pid == writer.pid and _same_host(writer.host, self._host))
            )
        ]

    def _with_ranks(self, found: Sequence[Process]) -> list[Process]:
        launchers = [launcher for process in found for launcher in self._launchers(process)]
        ranks = [rank for launcher in launchers for rank in self._by_parent.get(launcher.pid, ())]
        first = sorted(found, key=lambda process: (process.rank or 0, process.start_ticks, process.pid))
        return list(dict.fromkeys([*first, *ranks, *launchers]))

    def _launchers(self, process: Process) -> Iterator[Process]:
        seen = {process.pid}
        while (parent := self.by_pid.get(process.parent)) and parent.pid not in seen:
            if parent.role == "launcher":
                yield parent
            seen.add(parent.pid)
            process = parent


def is_within(path: str, directory: str | None) -> bool:
    return bool(directory) and (path + "/").startswith(f"{directory}".rstrip("/") + "/")


def _leads_to(process: Process, traces: Traces) -> bool:
    named = any(is_within(traces.directory, path) for path in (process.output_dir, *process.directories))
    in_cwd = process.cwd != "/" and is_within(traces.directory, process.cwd) and process.uses_torch
    return named or in_cwd or not set(process.logs).isdisjoint(traces.logs)


def _may_write(process: Process, traces: Traces) -> bool:
    """False for the next run of a sweep, which prints to the same log and saves elsewhere."""
    return not (traces.first_saved and process.output_dir) or is_within(traces.directory, process.output_dir)


def _began_it(process: Process, traces: Traces) -> bool:
    """Whether a process that names the run's directory trains it, and is no upload or evaluation."""
    if process.resumes and process.output_dir == traces.directory:
        return True
    if traces.logs and not process.uses_torch:  # something else prints the run's rows
        return False
    return process.started <= (traces.first_saved or traces.written)


def _same_host(name: str, other: str) -> bool:
    return name.partition(".")[0] == other.partition(".")[0]


class JobIndex:
    def __init__(self, host: str, jobs: Iterable[SlurmJob]) -> None:
        self.by_id = {job.id: job for job in jobs}
        self._host = host
        # The waiting tasks of an array share one raw id.
        self.by_raw_id = {job.raw_id: job for job in reversed(self.by_id.values())}
        self._by_log: defaultdict[str, list[SlurmJob]] = defaultdict(list)
        self._by_host: defaultdict[str, list[SlurmJob]] = defaultdict(list)
        for job in self.by_id.values():
            self._by_host[(job.host or "").partition(".")[0]].append(job)
            for log in job.logs:
                self._by_log[log].append(job)

    def by_log(self, traces: Traces, now: float) -> SlurmJob | None:
        """Several jobs may have one output file. The running one counts, else the next or the last."""
        jobs = [job for log in traces.logs for job in self._by_log.get(log, ())]
        waiting = [job for job in jobs if job.state == "PENDING"]
        started = sorted((job for job in jobs if job.state != "PENDING"), key=lambda job: job.started or 0.0)
        running = [job for job in started if job.state == "RUNNING"]
        requeued = [job for job in waiting if job.restarts]
        # A run that writes on is not waiting for a job that has never run.
        resubmitted = waiting if started or now - traces.written > _RESUBMITTED_SECONDS else []
        return next(iter(running[-1:] or requeued or resubmitted or started[-1:]), None)

    def by_node(self, traces: Traces) -> SlurmJob | None:
        """The user's only job on the node on which the run's event file was begun."""
        writer = traces.writer
        if not writer or _same_host(writer.host, self._host):  # on this host, its process is a better sign
            return None
        jobs = [
            job
            for job in self._by_host.get(writer.host.partition(".")[0], ())
            if job.started and job.started - CLOCK_SLACK <= writer.time <= (job.end or writer.time)
        ]
        return jobs[0] if len(jobs) == 1 else None


class Host:
    """A sampler's report, indexed for looking up one run at a time."""

    def __init__(self) -> None:
        self.report = Report()
        self.skew = 0.0  # seconds by which its clock is ahead of ours
        self.processes = ProcessIndex("", ())
        self.jobs = JobIndex("", ())
        self._resolved: dict[str, str] = {}

    def take(self, report: Report, skew: float) -> None:
        before, self.report, self.skew = self.report, report, skew
        if report.processes is not before.processes or report.host != before.host:
            self.processes = ProcessIndex(report.host, report.processes)
        if report.queue is not before.queue or report.host != before.host:
            self.jobs = JobIndex(report.host, (report.queue.jobs or ()) if report.queue else ())
        if report.resolved is not before.resolved:
            self._resolved = dict(report.resolved)

    def resolved(self, path: str) -> str:
        return self._resolved.get(path, path)

    def traces(self, directory: str, tracker: Tracker) -> Traces:
        # Another program's log may lie in a run's directory.
        own = [log for log in tracker.logs if log.launch_count or log.facts.step or log.path == directory]
        return Traces(
            self.resolved(directory),
            [self.resolved(log.path) for log in own or (() if tracker.saved.current else tracker.logs)],
            _last_writer(tracker.logs),
            min(tracker.saved.save_times.values(), default=None),
            ((tracker.unjudged and tracker.unjudged.updated) or 0.0) + self.skew,
        )


def _last_writer(logs: Iterable[LogInfo]) -> EventWriter | None:
    names = (_EVENT_FILE.fullmatch(os.path.basename(log.path)) for log in logs)
    return max((EventWriter(float(name[1]), name[2], int(name[3])) for name in names if name), default=None)
