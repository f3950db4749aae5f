"""Narrows down the runs that a launch may belong to, so that no launch is compared with every run."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence

from tsmon.collect.history import NO_POINTS, History
from tsmon.collect.logs.launches import Launch
from tsmon.collect.logs.step_estimates import epoch_tolerance
from tsmon.collect.saved.state_files import SavedState
from tsmon.model.params import Param
from tsmon.model.series import Series

_ROWS_COMPARED = 3  # the first row alone is the same in many runs: every DPO run starts at ln 2
_FEW = 3  # runs, which are quicker compared than narrowed down further
_MOST_NEAR = 50  # rows with one rounded epoch


def starts_at_beginning(launch: Launch) -> bool:
    """Whether its first loss is that of a run's first row: no further in than the second is from it."""
    steps = _losses(launch.history).steps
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
    def __init__(self, runs: Mapping[str, tuple[SavedState, Param]]) -> None:
        """`runs`: the saved state and the `output_dir` of each."""
        self._histories = {path: saved.history for path, (saved, _) in runs.items()}
        self._by_opening = _ByLoss(
            {
                path: _losses(its).values[_ROWS_COMPARED - 1 : _ROWS_COMPARED]
                for path, its in self._histories.items()
            }
        )
        self._by_epoch: dict[float, _ByLoss] = {}
        self._by_output: defaultdict[str, list[str]] = defaultdict(list)
        for path, (_, output_dir) in runs.items():
            if isinstance(output_dir, str):
                self._by_output[output_dir].append(path)

    def likely_runs(self, launch: Launch) -> list[str]:
        own, epochs = _losses(launch.history), launch.history.epochs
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
        output_dir = launch.log.output_dir
        return sorted(found.union(self._by_output.get(output_dir, ()) if isinstance(output_dir, str) else ()))

    def _at(self, epoch: float) -> _ByLoss:
        if epoch not in self._by_epoch:
            self._by_epoch[epoch] = _ByLoss(
                {path: _near(its, epoch) for path, its in self._histories.items()}
            )
        return self._by_epoch[epoch]


def _losses(history: History) -> Series:
    return history.metrics.get("loss", NO_POINTS)


def _near(history: History, epoch: float) -> Sequence[float]:
    """The losses of which one was logged at this rounded epoch. Empty if that cannot be told."""
    epochs, losses, slack = history.epochs, _losses(history), epoch_tolerance(epoch)
    first, end = bisect_left(epochs.values, epoch - slack), bisect_right(epochs.values, epoch + slack)
    if not 0 < end - first <= _MOST_NEAR or end == len(epochs):
        return ()
    steps = losses.steps
    return losses.values[bisect_left(steps, epochs.steps[first]) : bisect_right(steps, epochs.steps[end - 1])]
