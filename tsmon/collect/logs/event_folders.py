"""Which event files of other trainers make one run. It may fill several folders, or share one."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from tsmon.analysis.metrics import is_evaluation
from tsmon.collect.logs.assignment import Recorded
from tsmon.collect.logs.log_info import LogInfo

_SPLIT = re.compile(r"(?i)(train(?:ing)?|learn)|val(?:id(?:ation|ate)?)?|eval(?:uation)?|test(?:ing)?|dev")
_HPARAMS_FOLDER = re.compile(r"[0-9]{10}\.[0-9]+")  # `add_hparams` names it for the time
_START_IN_NAME = re.compile(r"events\.out\.tfevents\.([0-9]{10})\.")
_TOGETHER = 60.0  # seconds within which one job opens its writers


def event_runs(logs: Sequence[LogInfo], is_given: Callable[[str], bool]) -> dict[str, list[Recorded]]:
    """By run. The latest fit in a folder has its path, and the earlier ones are numbered from `#1`."""
    by_folder: defaultdict[str, list[LogInfo]] = defaultdict(list)
    for log in logs:
        by_folder[os.path.dirname(log.path)].append(log)
    splits = _splits(by_folder)
    keyed = {log: found for log in logs if (found := _keyed_folder(log))}
    # The empty file in the folder above shows `add_scalars`. Where that was not kept, its siblings do.
    by_home = {home: log for log, (home, _) in keyed.items()}
    written_to = by_folder.keys() | {
        home
        for log, (home, key) in keyed.items()
        if key != keyed[by_home[home]][1] and _overlap(log, by_home[home])
    }
    homes: defaultdict[str, list[Recorded]] = defaultdict(list)
    for log in sorted(logs, key=lambda log: (_began(log), log.path)):
        for recording in log.recordings:
            folder, one = os.path.dirname(log.path), Recorded(log, recording)
            home, name = os.path.split(folder)
            if log in keyed and keyed[log][0] in written_to:
                home, part = keyed[log][0], one._replace(suffix=f"/{keyed[log][1]}")
            elif folder in splits:
                part = one._replace(prefix=f"{name}/")
            else:
                home, part = home if _HPARAMS_FOLDER.fullmatch(name) and home in by_folder else folder, one
            if is_given(home):
                homes[home].append(part)
            else:
                homes[folder if is_given(folder) else log.path].append(one)
    runs = {}
    for home, recorded in homes.items():
        *earlier, runs[home] = _fits(recorded)
        runs |= {f"{home}#{number}": fit for number, fit in enumerate(earlier, 1)}
    return runs


def _splits(by_folder: dict[str, list[LogInfo]]) -> set[str]:
    """Folders such as `train` and `val` that were written side by side. Alone, `test` is a run's name."""
    siblings: defaultdict[tuple[str, bool], list[LogInfo]] = defaultdict(list)
    for folder, logs in by_folder.items():
        parent, name = os.path.split(folder)
        if split := _SPLIT.fullmatch(name):
            siblings[parent, bool(split[1])] += logs
    found = [
        log
        for (parent, trains), logs in siblings.items()
        for log in logs
        if any(one.framework == "keras" for one in log.recordings)
        or any(_overlap(log, other) for other in siblings.get((parent, not trains), ()))
    ]
    return {os.path.dirname(log.path) for log in found}


def _keyed_folder(log: LogInfo) -> tuple[str, str] | None:
    """The run and the key, if `add_scalars` may have named its folder: `TAG_KEY`, or `TAG/KEY`."""
    tags = [tag for recording in log.recordings for tag in recording.metrics]
    for stem in (f"/{tags[0].replace('/', '_')}_", f"/{tags[0]}/") if len(tags) == 1 else ():
        home, _, key = os.path.dirname(log.path).rpartition(stem)
        if home:
            return home, key
    return None


def _fits(recorded: Sequence[Recorded]) -> Iterator[list[Recorded]]:
    """A file that starts a training curve again begins another fit. One that starts later on is a resume."""
    fit: list[Recorded] = []
    starts: dict[str, tuple[float, LogInfo]] = {}
    for one in recorded:
        curves = {name: its.steps[0] for name, its in one.metrics.items() if not is_evaluation(name)}
        shared = [(step, *starts[name]) for name, step in curves.items() if name in starts]
        is_again = shared and all(step <= first and not _is_rank(one.log, log) for step, first, log in shared)
        if is_again and not _HPARAMS_FOLDER.fullmatch(os.path.basename(os.path.dirname(one.log.path))):
            # The writer of the evaluations may have been opened first.
            opened = [other for other in fit if _began(other.log) > max(_wrote(log) for *_, log in shared)]
            opened = [other for other in opened if _began(one.log) - _began(other.log) < 2 and other.prefix]
            yield [other for other in fit if other not in opened]
            fit, starts = opened, {}
        fit.append(one)
        starts = {name: (step, one.log) for name, step in curves.items()} | starts
    yield fit


def _is_rank(log: LogInfo, earlier: LogInfo) -> bool:
    """Whether it is of another process of the same job."""
    first = log.recordings[0].times.values[:1]
    return bool(first) and first[0] < _wrote(earlier) and _began(log) < _began(earlier) + _TOGETHER


def _overlap(log: LogInfo, other: LogInfo) -> bool:
    return _began(log) < _wrote(other) + _TOGETHER and _began(other) < _wrote(log) + _TOGETHER


def _began(log: LogInfo) -> float:
    """By the job's clock, as a copy loses the times of files."""
    if named := _START_IN_NAME.match(os.path.basename(log.path)):
        return int(named[1])
    return next((one.times.values[0] for one in log.recordings if one.times), log.entry.mtime)


def _wrote(log: LogInfo) -> float:
    return next((one.times.values[-1] for one in log.recordings if one.times), _began(log))
