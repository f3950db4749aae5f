"""Whether the script that started a training may yet start another, as a shell loop does."""

from __future__ import annotations

import os
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tsmon.hosts import proc
from tsmon.hosts.description import runs_python_script

_IDLE_SECONDS = 15.0  # after which a process that outlives its training is taken to stay
_IDLE_TICKS = proc.TICKS // 10  # that its helper threads may use in that time
_CALM_SECONDS = 0.4  # a shell has no child for a moment between two commands


class _Training(NamedTuple):
    start_ticks: int
    ancestors: Sequence[tuple[int, int]]  # in its session: each pid, with its start
    alive_at: float
    cpu_ticks: int
    busy_at: float  # when it, or after its end one of its ancestors, was last seen at work


class Sweeps:
    """A script goes on for as long as it runs commands that it began after the training's end.

    So an interactive shell at its prompt does not, nor a script that only waits for tsmon.
    """

    def __init__(self) -> None:
        self.is_between = False  # a training has ended, and its script goes on
        self._trainings: dict[int, _Training | None] = {}  # None once nothing can follow

    def over(self, pids: Collection[int]) -> tuple[int, ...]:
        """Those of these trainings after which nothing is to be waited for."""
        now, known = time.time(), self._trainings
        self._trainings = {pid: known[pid] if pid in known else _training(pid, now) for pid in pids}
        self.is_between, over = False, []
        children: Mapping[int, Sequence[proc.Stat]] = {}
        for pid, one in self._trainings.items():
            if one and (stat := proc.stat_of(pid, one.start_ticks)):
                if stat.cpu_ticks - one.cpu_ticks > _IDLE_TICKS:
                    one = one._replace(cpu_ticks=stat.cpu_ticks, busy_at=now)
                self._trainings[pid] = one._replace(alive_at=now)
                over += [pid] if now - one.busy_at > _IDLE_SECONDS else []
                continue
            if one:
                children = children or _children()
                if one.cpu_ticks >= 0 or any(_goes_on(*key, one.alive_at, children) for key in one.ancestors):
                    one = one._replace(cpu_ticks=-1, busy_at=now)
                one = self._trainings[pid] = one if now - one.busy_at < _CALM_SECONDS else None
            self.is_between |= one is not None
            over += [] if one else [pid]
        return tuple(over)


def _training(pid: int, now: float) -> _Training | None:
    if not (stat := proc.stat(pid)):
        return None
    own = proc.stat(os.getpid())
    above_us = {parent for parent, _ in proc.ancestors(own)} if own else set()
    ancestors = []
    for parent, its in proc.ancestors(stat):
        if its.session == stat.session and parent not in (1, os.getpid()):
            ancestors.append((parent, its.start_ticks))
        if parent in above_us:  # whatever started this script started tsmon too, and has other work
            break
    return _Training(stat.start_ticks, ancestors, now, stat.cpu_ticks, now) if ancestors else None


def _children() -> dict[int, list[proc.Stat]]:
    found = defaultdict(list)
    for stat in filter(None, map(proc.stat, proc.pids())):
        found[stat.parent].append(stat)
    return found


def _goes_on(pid: int, start_ticks: int, since: float, children: Mapping[int, Sequence[proc.Stat]]) -> bool:
    if not (stat := proc.stat_of(pid, start_ticks)):
        return False
    if its := children.get(pid):
        return any(proc.start_time(child.start_ticks) >= since - 1 / proc.TICKS for child in its)
    return stat.state in "RD" or runs_python_script(pid)  # Python needs no child to pause or to work
