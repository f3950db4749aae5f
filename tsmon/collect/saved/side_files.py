"""The small files beside a state file: parameters and results."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping

from tsmon.collect.problems import Problem, problem_from
from tsmon.collect.saved.params import clean, parse_params
from tsmon.collect.saved.saved_run import Evaluation, Results
from tsmon.collect.saved.state_files import StateFiles
from tsmon.formats.json_text import loads
from tsmon.formats.rows import BadFile, number, numbers
from tsmon.model.params import Param
from tsmon.sources.base import Source, Span
from tsmon.sources.clock import Clock
from tsmon.sources.listing import MAX_SIDE_FILE_BYTES, SCORE_FILES, FileStat, role

_PARAMS = (("training_args.bin",), ("args.json",), ("adapter_config.json", "config.json"))
_RESULTS = "train_results.json"
_SCORE = re.compile(r"(?s)(eval|test|predict)_(?!samples$)(.+)")
_LATER_RUN = 60.0  # files this much newer than the run's own state file are of a later run


class SideFiles:
    def __init__(self, source: Source, directory: str, clock: Clock) -> None:
        self._source = source
        self._clock = clock
        self._directory = directory
        self._read: dict[tuple[str, FileStat], dict[str, Param] | Problem] = {}
        self.results: Results | None = None
        self.evaluation: list[Evaluation] = []
        self.incomplete: frozenset[str] = frozenset()  # checkpoint directories that are marked as such
        self.model_written: float | None = None
        self.layers: dict[str, dict[str, Param]] = {}  # by file name
        self.problems: dict[str, Problem] = {}

    def update(self, files: Mapping[str, FileStat], states: StateFiles) -> None:
        wanted = [(path, files[path]) for path in self._of_current_run(files, states)]
        results_path = os.path.join(self._directory, _RESULTS)
        score_paths = [os.path.join(self._directory, name) for name in SCORE_FILES]
        wanted += [(path, files[path]) for path in (results_path, *score_paths) if path in files]
        unread = [(path, entry) for path, entry in wanted if (path, entry) not in self._read]
        spans = [
            Span(path, 0, 0 if entry.size > MAX_SIDE_FILE_BYTES else entry.size) for path, entry in unread
        ]
        for (path, entry), data in zip(unread, self._source.read(spans) if spans else (), strict=True):
            self._read[path, entry] = self._parse(path, entry, data)
        self._read = {key: self._read[key] for key in wanted}

        if states.own or not states.current:  # else its files are torn or gone, so keep the last values
            self.layers = {}
        self.results, self.evaluation, self.problems = None, [], {}
        marks = [os.path.split(path) for path in files]
        self.incomplete = frozenset(folder for folder, name in marks if role(name) == "incomplete")
        own = (
            os.path.join(*mark) for mark in marks if (mark[0], role(mark[1])) == (self._directory, "weights")
        )
        self.model_written = next((files[path].mtime for path in own if not files[path].weightless), None)
        for (path, entry), result in self._read.items():
            if path in score_paths:  # many programs write files of these names, so any content is sound
                if not isinstance(result, Problem):
                    self.evaluation.append(_evaluation(path, entry, numbers(result)))
            elif isinstance(result, Problem):
                self.problems[path] = result
            elif path != results_path:
                self.layers[os.path.basename(path)] = result
            elif not _belongs_to_own_state(
                entry, files.get(os.path.join(self._directory, "trainer_state.json"))
            ):
                epoch = number(result.get("epoch"))
                self.results = Results(entry.mtime, math.inf if epoch is None else epoch)

    def _of_current_run(self, files: Mapping[str, FileStat], states: StateFiles) -> list[str]:
        """Each kind of file from one place. A checkpoint's are written with its state, so are not stale."""
        folders = [file.folder for file in reversed(states.own) if file.folder != self._directory]
        other_run = [file.entry.mtime for file in states.foreign if file.folder == self._directory]

        def present(folder: str, names: tuple[str, ...]) -> list[str]:
            since = other_run[0] + _LATER_RUN if other_run and folder == self._directory else -math.inf
            paths = (os.path.join(folder, name) for name in names)
            return [path for path in paths if path in files and files[path].mtime > since]

        found = ((present(folder, names) for folder in (*folders, self._directory)) for names in _PARAMS)
        return [path for places in found for path in next(filter(None, places), [])]

    def _parse(self, path: str, entry: FileStat, data: bytes | OSError) -> dict[str, Param] | Problem:
        try:
            if entry.problem:
                raise BadFile(entry.problem)
            if isinstance(data, OSError):
                raise data
            if (
                entry.size > MAX_SIDE_FILE_BYTES or len(data) == MAX_SIDE_FILE_BYTES
            ):  # a checkpoint's may be listed with no `stat`
                raise BadFile(f"beyond the limit of {MAX_SIDE_FILE_BYTES >> 20} MiB")
            if not path.endswith((_RESULTS, *SCORE_FILES)):
                return parse_params(os.path.basename(path), data)
            results = loads(data)
            if not isinstance(results, dict):
                raise BadFile("JSON, but no results")
            return clean(results)
        except FileNotFoundError:
            return {}
        except (BadFile, OSError) as error:
            return problem_from(error, entry, self._source.skew, self._clock.time(), in_place=True)


def _evaluation(path: str, entry: FileStat, values: Mapping[str, float]) -> Evaluation:
    """A test set that went through `evaluate` has names in `eval_`, and only its file tells it apart."""
    split = os.path.basename(path).partition("_")[0]
    scores = {
        f"{split if match[1] == 'eval' else match[1]}_{match[2]}": value
        for name, value in values.items()
        if (match := _SCORE.fullmatch(name))
    }
    return Evaluation(entry.mtime, values.get("epoch"), scores)


def _belongs_to_own_state(results: FileStat, state: FileStat | None) -> bool:
    """Results written with a state file are ignored, as only that file shows which run they are of."""
    return state is not None and results.mtime < state.mtime + _LATER_RUN
