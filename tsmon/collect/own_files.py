"""The file times that go into a run's identity."""

from __future__ import annotations

from tsmon.collect.logs.assignment import RunLogs
from tsmon.collect.saved.saved_run import SavedRun
from tsmon.model.identity import Written


def own_files(directory: str, saved: SavedRun, assigned: RunLogs, restarted: bool) -> tuple[Written, ...]:
    """Its state files, or else the logs that would move with it. Before a restart they were another run's."""
    states = [(file.step, file.entry) for file in saved.own if not restarted]
    logs = [(None, log.entry) for log in assigned.logs if f"{log.path}/".startswith(f"{directory}/")]
    return tuple(Written(step, entry.mtime, entry.ctime, entry.inode) for step, entry in states or logs)
