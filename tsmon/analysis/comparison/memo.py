"""Remembers what was worked out for each run. Most runs are the same objects from snapshot to snapshot."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from tsmon.model.run import Run

Result = TypeVar("Result")


class PerRun(Generic[Result]):
    """`map` for a pure function of a run, which reuses the results of its last call and forgets the rest.

    With `per_run` in its place, ranking thousands of runs again takes nearly twice as long.
    """

    def __init__(self, function: Callable[..., Result]) -> None:
        self._function = function
        self._last: tuple[tuple[Any, ...], dict[Run, Result]] = (), {}

    def __call__(self, runs: Sequence[Run], *shared: object) -> list[Result]:
        """The function of each run, and of the arguments that all share."""
        arguments, known = self._last
        if arguments != shared:
            known = {}
        results = [known[run] if run in known else self._function(run, *shared) for run in runs]
        self._last = shared, dict(zip(runs, results, strict=True))
        return results
