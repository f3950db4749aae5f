"""Narrows down the runs that a launch may belong to.

An index saves comparing each launch with every run, and `likeliest` tells apart the runs that all have a
launch's rows, as reruns with one seed do.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence

from tsmon.collect.history import History
from tsmon.collect.layout import upwards
from tsmon.collect.logs.launches import Launch, epoch_tolerance
from tsmon.collect.saved.state_files import SAME_TIME, SavedState

_ROWS_COMPARED = 3  # the first row alone is the same in many runs: every DPO run starts at ln 2
_CLEARLY = 2  # a run is ruled out if it is this many times further from the log in time than the nearest
_FEW = 3  # runs, which are quicker compared than narrowed down further
_MOST_NEAR = 50  # rows with one rounded epoch


def starts_at_beginning(launch: Launch) -> bool:
    """Whether its first loss is that of a run's first row: no further in than the second is from it."""
    steps = launch.history.losses.steps
    return len(steps) > 1 and steps[0] <= steps[1] - steps[0]


class _ByLoss:
    """Runs, by the losses that each logged about one point of training."""

    def __init__(self, losses: Mapping[str, Sequence[float]]) -> None:
        self._unknown = {path for path, its in losses.items() if not its or not math.isfinite(sum(its))}
        known = sorted((loss, path) for path in losses.keys() - self._unknown for loss in losses[path])
        self._losses, self._paths = [loss for loss, _ in known], [path for _, path in known]

    def may_have(self, loss: float) -> set[str]:
        rounding = abs(loss) * 1e-3 + 1e-4
        low, high = (bisect_left(self._losses, bound) for bound in (loss - rounding, loss + rounding))
        return self._unknown.union(self._paths[low:high])


class RunIndex:
    def __init__(self, runs: Mapping[str, tuple[SavedState, str | None]]) -> None:
        """`runs`: the saved state and the output directory of each."""
        self._histories = {path: saved.history for path, (saved, _) in runs.items()}
        self._by_opening = _ByLoss(
            {
                path: its.losses.values[_ROWS_COMPARED - 1 : _ROWS_COMPARED]
                for path, its in self._histories.items()
            }
        )
        self._by_epoch: dict[float, _ByLoss] = {}
        self._by_output: defaultdict[str, list[str]] = defaultdict(list)
        for path, (_, output_dir) in runs.items():
            if output_dir:
                self._by_output[output_dir].append(path)

    def likely_runs(self, launch: Launch) -> list[str]:
        own, epochs = launch.history.losses, launch.history.epochs
        if len(own) >= _ROWS_COMPARED and starts_at_beginning(launch):
            found = self._by_opening.may_have(own.values[_ROWS_COMPARED - 1])
        else:
            found = set(self._histories)
        # Runs with one seed part only after their warm-up. Epochs find the row, as steps may be estimates.
        row = 2 * _ROWS_COMPARED
        while len(found) > _FEW and row < len(own):
            if (epoch := epochs.at(own.steps[row])) is not None and math.isfinite(epoch):
                found &= self._at(epoch).may_have(own.values[row])
            row *= 2
        return sorted(found.union(self._by_output.get(str(launch.log.output_dir or ""), ())))

    def _at(self, epoch: float) -> _ByLoss:
        if epoch not in self._by_epoch:
            self._by_epoch[epoch] = _ByLoss(
                {path: _near(its, epoch) for path, its in self._histories.items()}
            )
        return self._by_epoch[epoch]


def _near(history: History, epoch: float) -> Sequence[float]:
    """The losses of which one was logged at this rounded epoch. Empty if that cannot be told."""
    epochs, losses, slack = history.epochs, history.losses, epoch_tolerance(epoch)
    first, end = bisect_left(epochs.values, epoch - slack), bisect_right(epochs.values, epoch + slack)
    if not 0 < end - first <= _MOST_NEAR or end == len(epochs):
        return ()
    steps = losses.steps
    return losses.values[bisect_left(steps, epochs.steps[first]) : bisect_right(steps, epochs.steps[end - 1])]


def saved_step(saved: SavedState) -> int:
    return saved.history.last_step or 0


def reached_step(launch: Launch) -> int:
    """By its rows or its bar, as the last rows may have been lost in a buffer."""
    return max(launch.last_step or 0, launch.progress or 0)


def likeliest(launch: Launch, twins: Mapping[str, SavedState]) -> str | None:
    """The run that the launch wrote. None if that is in doubt, as a wrong guess could be a false death."""
    log = launch.log
    ranks = {path: _rank(launch, path, saved) for path, saved in twins.items()}
    best = max(ranks.values())
    left = [path for path in twins if ranks[path] == best]
    if len(left) == 1:
        return left[0]
    if any(saved_step(twins[path]) > reached_step(launch) for path in left):
        return None
    (nearest, path), (second, _), *_ = sorted(
        (abs(log.entry.mtime - twins[path].file.entry.mtime), path) for path in left
    )
    return path if second > _CLEARLY * (nearest + SAME_TIME) else None


def _rank(launch: Launch, path: str, saved: SavedState) -> tuple[int, ...]:
    """Higher for a likelier run. The weightiest sign comes first."""
    log, reaches = launch.log, saved_step(saved) <= reached_step(launch)
    return (
        launch.max_steps in (None, saved.file.header.fields.max_steps),
        len({*upwards(log.path)} & {*upwards(path)}),  # the directories that hold both
        reaches,
        reaches and saved.file.entry.mtime <= log.entry.mtime + SAME_TIME,
        saved_step(saved) if reaches else 0,
    )
