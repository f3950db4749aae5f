"""Console logs read into rows with their steps, as a log's reader does it."""

from typing import NamedTuple

from tests.support.logs import read
from tsmon.collect.logs.launches import RowSpacing
from tsmon.collect.logs.step_estimates import steps_of
from tsmon.formats.console.parser import ConsoleParser


class Found(NamedTuple):
    step: int | None  # None if the rows are only numbered
    values: dict
    elapsed: float | None
    approximate: bool
    new_launch: bool


def rows_of(facts):
    found = []
    for number, launch in enumerate(facts.printed):
        steps, numbered, _ = steps_of(launch, RowSpacing())
        for index, (row, at) in enumerate(zip(launch.rows, steps, strict=True)):
            step = None if numbered else at.step
            found.append(Found(step, row.values, at.elapsed, at.estimated, bool(number and not index)))
    return found


def read_console(*pieces):
    """The rows and the facts."""
    facts = read(ConsoleParser, *pieces)[1]
    return rows_of(facts), facts
