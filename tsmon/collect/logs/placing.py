"""Which run each recording belongs to. Nothing here reads a file."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Container, Iterable

from tsmon.collect.layout import Layout
from tsmon.collect.logs.assignment import Recorded, RunLogs
from tsmon.collect.logs.log_info import LogInfo


def place(logs: Iterable[LogInfo], layout: Layout, taken: Container[str]) -> dict[str, RunLogs]:
    """`taken`: the Trainer's runs, to which a recording adds nothing."""
    given = [log for log in logs if layout.is_given(log.path)]
    counts = Counter(os.path.dirname(log.path) for log in given if log.recordings)
    runs: dict[str, RunLogs] = {}
    for log in given:
        folder = os.path.dirname(log.path)
        usual = log.format.run_directory(folder) or (folder if counts[folder] == 1 else log.path)
        for recording in log.recordings:
            home = recording.home or (log.path if recording.key else usual)
            home = home if layout.is_given(home) else log.path
            if home not in taken:
                its = runs.setdefault(f"{home}#{recording.key}" if recording.key else home, RunLogs())
                its.recordings.append(Recorded(log, recording))
                its.logs.append(log)
    return runs
