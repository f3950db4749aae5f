"""A sampler's report, indexed for looking up one run at a time."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from tsmon.collect.jobs.ties import EventWriter, JobIndex, ProcessIndex, Traces
from tsmon.collect.logs.log_info import LogInfo
from tsmon.collect.tracker import Tracker
from tsmon.hosts.report import Report

_EVENT_FILE = re.compile(r"events\.out\.tfevents\.([0-9]{1,12})\.(.+)\.([0-9]{1,9})\.[0-9]+(?:\.v2)?")


class Host:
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
