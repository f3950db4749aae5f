"""All that a run has saved, at one moment."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tsmon.collect.saved.state_files import SavedState, StateFile
from tsmon.model.params import Param

_WHOLE_SHARE = 0.98  # of the run's largest weights; less is a save or a copy that was cut short


class Results(NamedTuple):
    """A `train_results.json`."""

    mtime: float
    epoch: float  # infinite if it gives none


class Evaluation(NamedTuple):
    """An `eval_results.json`, or the like for a test set."""

    mtime: float
    epoch: float | None
    values: dict[str, float]


class SavedRun(NamedTuple):
    current: SavedState | None = None
    own: Sequence[StateFile] = ()  # the state files of this run that are on disk, shortest first
    foreign: Sequence[StateFile] = ()  # those of another run in the same directory
    save_times: Mapping[int, float] = {}  # by step, also for checkpoints since deleted
    params: Mapping[str, Mapping[str, Param]] = {}  # by file name
    results: Results | None = None
    evaluation: Sequence[Evaluation] = ()
    incomplete: frozenset[str] = frozenset()  # checkpoint directories that are marked as such
    model_written: float | None = None  # the time of the weights in its own directory, if they are whole

    @property
    def written(self) -> float:
        """The time of the newest state file."""
        files = (*self.own, self.current.file) if self.current else ()
        return max((file.entry.mtime for file in files), default=0.0)

    @property
    def weightless(self) -> set[str]:
        """The checkpoints without a whole model. Where a format does not tell, the others' sizes do."""
        least = max((file.entry.unproven_bytes for file in self.own), default=0) * _WHOLE_SHARE
        return {
            file.folder for file in self.own if file.entry.weightless or 0 < file.entry.unproven_bytes < least
        }
