"""What the user has chosen. Runs are named by their paths, so choices outlive any one snapshot."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tsmon.analysis.identity import Likeness, identify, is_outdated, likeness, moves
from tsmon.model.identity import RunIdentity
from tsmon.model.run import Axis, Run
from tsmon.present.columns import LIVE_FIRST

SMOOTHING = (0.0, 0.6, 0.9, 0.99)  # averages of about 1, 3, 10 and 100 points

Interval = tuple[float, float]


class Cursor(NamedTuple):
    x: float  # of a logged point
    column: Interval  # the x range of the chart's column that it was put in


@dataclass(frozen=True)
class Choices:
    # Remembered in the saved view.
    marks: Mapping[str, int] = field(default_factory=dict)  # each marked run's place in the palette
    baseline: str | None = None
    known: Mapping[str, RunIdentity] = field(default_factory=dict)  # the runs that were picked, by path
    metric: str | None = None  # None follows each run's lead metric
    ranked_on: str | None = None  # the comparison's metric; None is its default
    flipped: frozenset[str] = frozenset()  # metrics whose good direction is reversed
    sort: str = LIVE_FIRST
    reverse: bool = False
    log_y: bool = False
    smoothing: float = 0.0
    clip: bool | None = None  # None clips only an overlay in which one run would flatten the rest
    axis: Axis = "step"
    pinned: tuple[str, ...] = ()  # metrics that stay on the chart beside the chosen one
    grouped: bool = True  # the comparison ranks the groups of repeats

    # Forgotten on leaving.
    views: tuple[str, ...] = ("overview",)  # those that are open; Esc closes the last
    focus: str = "runs"  # the list that moving and filtering apply to
    selected: str | None = None
    on_leader: bool = False  # the comparison highlights its leader, until the user picks a run there
    colours: Mapping[str, int] = field(
        default_factory=dict
    )  # the place in the palette that each run last had
    folder: str | None = None  # the key of the selected row, while that is a folder or a group
    opened: Mapping[str, bool] = field(default_factory=dict)  # folders and groups, once opened or folded
    whole: bool = False  # the comparison shows all values, not only those where the leaders differ
    cursor: Cursor | None = None
    window: Interval | None = None  # the x range when zoomed
    filters: Mapping[str, str] = field(default_factory=dict)  # by list
    typing: bool = False  # the focused list's filter is being edited

    @property
    def view(self) -> str:
        return self.views[-1]

    def following(self, runs: Iterable[Run]) -> Choices:
        """With the marks, the baseline and the selection on the paths that their runs have now."""
        listed = {run.path: run for run in runs}
        picked = {*self.marks, *filter(None, (self.baseline, self.selected))}
        known = {path: self.known[path] for path in picked & self.known.keys()}
        moved = moves(known, listed, Likeness.SEQUEL)
        known = {path: known[path] for path in known.keys() - moved.keys() - set(moved.values())}
        for path in {moved.get(path, path) for path in picked} & listed.keys():
            old, run = known.get(path), listed[path]
            # Under a new run at its path, the old one may still turn up elsewhere.
            if old is None or (is_outdated(old, run) and likeness(old, run, True) >= Likeness.SEQUEL):
                known[path] = identify(run)
        return replace(
            self,
            known=known,
            marks={moved.get(path, path): place for path, place in self.marks.items()},
            baseline=self.baseline and moved.get(self.baseline, self.baseline),
            selected=self.selected and moved.get(self.selected, self.selected),
        )

    def filter_of(self, name: str) -> str:
        return self.filters.get(name, "")
