"""Lists the steps at which a run saved sampled completions, and reads those of one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from tsmon.collect.files import READ_FAILURES, Files, describe_failure
from tsmon.formats.completions import FOLDER, LARGEST, parse_samples, step_of
from tsmon.formats.rows import BadFile
from tsmon.model.sample import Sample

_KEPT = 8  # steps


class SampleFile(NamedTuple):
    """One version of a file: it is read again when this changes."""

    step: int
    path: str
    size: int
    mtime: float


class SampleSteps(NamedTuple):
    files: Sequence[SampleFile] = ()  # by step
    problem: str | None = None


class Batch(NamedTuple):
    """The samples of one step."""

    file: SampleFile
    samples: Sequence[Sample] = ()
    problem: str | None = None


class SampleReader:
    def __init__(self, files: Files) -> None:
        self._files = files
        self._listed: Sequence[SampleFile] = ()
        self._read = lru_cache(_KEPT)(self._read_anew)

    def listings(self, run_path: str) -> Iterator[SampleSteps]:
        folder = f"{run_path}/{FOLDER}"
        try:
            steps = ((step_of(entry.name), entry) for entry in self._files.list(folder))
            self._listed = sorted(
                SampleFile(step, f"{folder}/{entry.name}", entry.size, entry.mtime)
                for step, entry in steps
                if step is not None
            )
            yield SampleSteps(self._listed)
        except (FileNotFoundError, NotADirectoryError):
            yield SampleSteps()
        except READ_FAILURES as error:
            yield SampleSteps(self._listed, describe_failure(folder, error))

    def batches(self, candidates: Sequence[SampleFile]) -> Iterator[Batch]:
        """The first that can be read, with the problem of any before it."""
        problem = None
        for file in candidates:
            try:
                batch = self._read(file)
            except READ_FAILURES as error:
                batch = Batch(file, problem=describe_failure(file.path, error))
            if not batch.problem:
                yield batch._replace(problem=problem)
                return
            problem = problem or batch.problem
        yield Batch(candidates[0], problem=problem)

    def _read_anew(self, file: SampleFile) -> Batch:
        """Damage is remembered like a result. A failure to read is raised, so that it is tried again."""
        size = self._files.size(file.path)  # the listing has a link's own
        data = self._files.read(file.path, 0, size) if size <= LARGEST else None
        try:
            if data is None:
                raise BadFile("too large to show")
            return Batch(file, parse_samples(data))
        except BadFile as error:
            return Batch(file, problem=describe_failure(file.path, error))
