"""What is known about one log, apart from its rows."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from functools import cached_property

from tsmon.collect.saved.params import plan_of
from tsmon.formats.console.programs import is_named_for_other_work, is_named_for_training
from tsmon.formats.log_formats import LogFormat
from tsmon.formats.rows import LogFacts, Program
from tsmon.model.job import LogEnding
from tsmon.model.params import Param
from tsmon.sources.base import FileStat

_STREAM = re.compile(
    r"(?<![a-z])(?:(?:std)?(?:out(?:put)?|err(?:or)?)s?|log|txt)(?![a-z])|(?<=\.)[oe](?=[0-9]+$)"
)
_SCHEDULERS_NAME = re.compile(r"(?s)slurm[-_.].*|.*\.[oe][0-9]+")
_LOG_FOLDER = re.compile(r"(?i)/(?:[^/]*[-_])?(?:logs?|slurm)(?:[-_](?:out|output|logs?)s?)?(?:/[^/]+)?$")


@dataclass(eq=False)
class LogInfo:
    """Written by the log's `LogFile` alone. Its launches and all other code only read it."""

    path: str
    format: LogFormat
    entry: FileStat
    facts: LogFacts = field(default_factory=LogFacts)
    params: dict[str, dict[str, Param]] = field(default_factory=dict)  # by the file that would hold the same
    launch_count: int = 0
    failed_starts: int = 0  # errors that another one has followed, with no training in between
    started_at: float | None = None  # the first row's time in its first launch, if rows have times
    last_row_at: float | None = None  # the last row's time in its last launch
    complete: bool = False  # has been read to its end at least once
    problem: str = ""  # why it cannot be read now
    truncation: str = ""  # a warning, while rows that were read are missing from it for no good reason
    # How it ends, from a look at its end before it is read through; and the file as it was then.
    previewed: tuple[LogEnding | None, FileStat] | None = None

    @property
    def ending(self) -> LogEnding | None:
        """An error in the middle of a log that is still being read is no ending."""
        if self.complete:
            return self.facts.ending
        return self.previewed[0] if self.previewed and self.previewed[1] == self.entry else None

    @cached_property
    def stem(self) -> str:
        """What `job.err` shares with `job.out`, `job.e12` with `job.o12`, and `stderr` with `stdout`."""
        folder, name = os.path.split(self.path)
        return os.path.join(folder, _STREAM.sub("", name))

    @property
    def launch_name(self) -> str:
        """Tells its last launch from earlier ones, also those that died before their first row."""
        return f"{self.stem}#{self.launch_count}#{self.failed_starts}"

    @property
    def shows_job(self) -> bool:
        """Whether it has been read, and has a bar or an error to show."""
        return self.complete and bool(self.facts.max_steps or self.facts.ending or self.facts.of_training)

    @property
    def suggests_training(self) -> bool:
        """Whether it is fair to take it for a training's, with no sign of a Trainer."""
        facts = self.facts
        if not self.complete:
            return False
        if facts.program > Program.UNKNOWN or (facts.step or 0) < (facts.max_steps or 0):
            return True
        return bool(facts.ending and _SCHEDULERS_NAME.fullmatch(os.path.basename(self.path)))

    @property
    def died_starting(self) -> bool:
        """Whether its error is that of a training job which never got as far as a Trainer."""
        name, program = os.path.basename(self.path), self.facts.program
        if not self.complete or program is not Program.TORCH:
            return self.complete and program is Program.TRAINING_SCRIPT
        is_batch_job = _SCHEDULERS_NAME.fullmatch(name) or name == "nohup.out"
        return is_named_for_training(name) or bool(is_batch_job and not is_named_for_other_work(name))

    @property
    def began(self) -> float:
        """About when its training began, by the source's clock; its last write, if nothing tells."""
        if self.started_at is not None and self.last_row_at is not None:
            return self.entry.mtime - (self.last_row_at - self.started_at)
        return self.entry.mtime - (self.facts.elapsed or 0.0)

    @property
    def project(self) -> str:
        """The directory under which its job would save: its own, or the one above a folder of logs."""
        return _LOG_FOLDER.sub("", os.path.dirname(self.path)) or "/"

    @property
    def output_dir(self) -> Param:
        return plan_of(self.params).output_dir if self.params else None
