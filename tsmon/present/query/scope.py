"""What `watch --where` is about. It tracks all runs, so that one that stops matching is not called gone."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from tsmon.analysis.changes.events import Event
from tsmon.analysis.changes.watch import WatchState
from tsmon.model.run import Run
from tsmon.present.query import Query


class Scope(NamedTuple):
    query: Query
    with_hidden: bool
    followed: frozenset[str] = frozenset()  # the paths of the runs that have matched while they trained

    def events(
        self, events: Iterable[Event], before: WatchState, after: WatchState, now: float
    ) -> list[Event]:
        """Those of runs that match before or after the change, so that `running` hears of the end too."""
        query = self._query_among(after)

        def is_wanted(path: str) -> bool:
            versions = before.runs.get(after.moved.get(path, path)), after.runs.get(path)
            runs = [watched.run for watched in versions if watched]
            return self._shows(runs[-1]) and any(query.matches(run, now) for run in runs)

        return [event for event in events if is_wanted(event.path)]

    def following(self, state: WatchState, now: float) -> Scope:
        query = self._query_among(state)
        runs = (watched.run for watched in state.trained if watched.run.path not in self.followed)
        new = {run.path for run in runs if self._shows(run) and query.matches(run, now)}
        moved = {path for path, old in state.moved.items() if old in self.followed}
        return self._replace(followed=self.followed | new | moved)

    def narrowed(self, state: WatchState) -> WatchState:
        """The state with only the runs that `--until-done` waits for."""
        runs = state.runs
        return state._replace(runs={path: runs[path] for path in sorted(self.followed) if path in runs})

    def _query_among(self, state: WatchState) -> Query:
        return self.query.among([watched.run for watched in state.runs.values()])

    def _shows(self, run: Run) -> bool:
        return not run.hidden or self.with_hidden or self.query.names_hidden
