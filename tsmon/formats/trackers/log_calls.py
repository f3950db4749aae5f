"""The calls of `log` in one run of W&B or trackio, placed at their true steps.

These trackers number the calls, unless the script passes a step. Most scripts log their own counter among
the metrics instead. Which one that is may only show later, so the calls are kept and can be placed again.
"""

from __future__ import annotations

import re
from array import array
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from tsmon.formats.recording import Recording
from tsmon.formats.rows import numbers, step_number

_COUNTER = re.compile(
    r"(?i)(?:train(?:er|ing)?[/_.])?(?:(global[_ ]steps?)|(steps?|iter(?:ation)?)|(epoch))"
)  # its groups are in order of preference
_DECLARED, _EPOCH = 2.5, 3
_LEAST_SHARE = 1 / 3  # of the calls, that a counter must be in. The others take its last value


class LogCalls:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording  # replaced when the calls are placed again
        self.declared: set[str] = set()  # metrics that the script has called steps
        self._names: list[tuple[str, ...]] = []  # of each call
        self._numbers = array("d")  # of each call in turn: the tracker's step, the time, and its values
        self._shapes: dict[tuple[str, ...], tuple[str, ...]] = {}  # so that equal names are kept once
        self._counts: Counter[tuple[str, ...]] = Counter()
        self._calls = 0  # with those that logged no number
        self._is_numbered = True  # the tracker's steps only count the calls
        self._unfit: set[str] = set()
        self._counter: str | None = None
        self._start_placing()

    def add(self, step: int | None, time: float | None, values: Mapping[str, float]) -> None:
        step = self._calls if step is None else step
        self._is_numbered &= step == self._calls
        self._calls += 1
        if values:
            names = tuple(values)
            self._names.append(self._shapes.setdefault(names, names))
            self._counts[names] += 1
            self._numbers.extend((step, time or 0.0, *values.values()))

    def place(self) -> Recording:
        """Bring the recording up to date."""
        while True:
            if (counter := self._best_counter()) != self._counter:
                self._counter, self.recording = counter, replace(self.recording)
                self._start_placing()
            if self._place_new() or counter is None:
                break
            self._unfit.add(counter)
        if counter:
            self.recording.step_unit = "epoch" if _rank(counter) == _EPOCH else "step"
        else:
            self.recording.step_unit = "row" if self._is_numbered else "step"
        return self.recording

    def _start_placing(self) -> None:
        self._placed = self._offset = self._step = 0
        self._in_step: set[tuple[str, ...]] = set()

    def _best_counter(self) -> str | None:
        calls: Counter[str] = Counter()
        for names, count in self._counts.items():
            calls.update({name: count for name in names if _rank(name) or name in self.declared})
        least = _LEAST_SHARE * len(self._names)
        fit = [name for name, count in calls.items() if count >= least and name not in self._unfit]
        return min(fit, key=lambda name: (_rank(name) or _DECLARED, -calls[name]), default=None)

    def _place_new(self) -> bool:
        """False if the counter proves unfit: it starts again, or is an epoch that holds many points."""
        counter = self._counter
        by_epoch = counter is not None and _rank(counter) == _EPOCH
        for names in self._names[self._placed :]:
            start, self._offset = self._offset, self._offset + 2 + len(names)
            own_step, time, *logged = self._numbers[start : self._offset]
            values = dict(zip(names, logged, strict=True))
            count = values.pop(counter, self._step) if counter else own_step
            if (step := step_number(count)) != count or step is None:
                return False
            if step != self._step:
                self._step, self._in_step = step, set()
            counters = {_rank(name): values.pop(name) for name in _counters(names) if name in values}
            if by_epoch and values and names in self._in_step:
                return False
            self._in_step.add(names)
            self.recording.add(step, values, time, counters.get(_EPOCH))
            if counter and self.recording.resumes:
                return False
        self._placed = len(self._names)
        return True


def logged_numbers(logged: Mapping[str, object]) -> dict[str, float]:
    """Without the tracker's own entries, and the sizes of pictures, tables and the like. Raises BadFile."""
    found = numbers({name: _plain(value) for name, value in logged.items()})
    return {name: value for name, value in found.items() if not name.startswith("_")}


def _plain(value: object, depth: int = 4) -> object:
    if not isinstance(value, dict):
        return value
    is_plain = depth and "_type" not in value
    return {name: _plain(inner, depth - 1) for name, inner in value.items()} if is_plain else None


@lru_cache(4096)
def _rank(name: str) -> int | None:
    match = _COUNTER.fullmatch(name)
    return match.lastindex if match else None


@lru_cache(256)
def _counters(names: tuple[str, ...]) -> list[str]:
    return list(filter(_rank, names))
