"""`tsmon export`: every logged number, unrounded, one a line."""

from __future__ import annotations

import argparse
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, repeat
from typing import NamedTuple

import orjson

from tsmon.cli.loading import expand_metrics, load, report_unreadable
from tsmon.cli.messages import emit
from tsmon.model.run import Run
from tsmon.model.series import Series
from tsmon.present.records import dumps, nonfinite_name, timestamp
from tsmon.text import printable

_BATCH = 20_000  # lines a write: little memory, and a closed pipe is noticed soon
_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")  # Excel takes the full-width forms too


class _Format(NamedTuple):
    heading: str
    between: tuple[str, ...]  # what stands before each of the six fields, and after the last
    unknown: str
    quote: str  # around a time or a non-finite number
    text: Callable[[str], str]

    def numbers(self, values: Iterable[float | None]) -> list[str]:
        """At least one. orjson writes a float's shortest exact form far faster than `repr` does."""
        listed = list(values)
        joined = orjson.dumps(listed).decode()[1:-1]
        texts = joined.split(",")
        if "null" not in joined:
            return texts
        return [self._null(v) if text == "null" else text for text, v in zip(texts, listed, strict=True)]

    def _null(self, value: float | None) -> str:
        return self.unknown if value is None else f"{self.quote}{nonfinite_name(value)}{self.quote}"

    def time(self, seconds: float) -> str:
        text = timestamp(seconds, precise=True)
        return self.unknown if text is None else f"{self.quote}{text}{self.quote}"

    def lines(self, name: str, metric: str, *columns: Iterable[str]) -> bytes:
        """From the columns of step, value, epoch and time. Always UTF-8, whatever the locale."""
        to_run, to_metric, to_step, to_value, to_epoch, to_time, end = self.between
        start = f"{to_run}{self.text(name)}{to_metric}{self.text(metric)}{to_step}"
        lines = [
            f"{start}{step}{to_value}{value}{to_epoch}{epoch}{to_time}{time}{end}"
            for step, value, epoch, time in zip(*columns, strict=True)
        ]
        return "".join(lines).encode()


def _csv_text(text: str) -> str:
    """A cell that stays text in a spreadsheet, whichever separator its locale has."""
    text = printable(text)
    if text.lstrip().startswith(_FORMULA_STARTS):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if any(mark in text for mark in ',;"') else text


_FORMATS = {
    "csv": _Format("run,metric,step,value,epoch,time\n", ("", *",,,,,", "\n"), "", "", _csv_text),
    "jsonl": _Format(
        "",
        ('{"run":', ',"metric":', ',"step":', ',"value":', ',"epoch":', ',"time":', "}\n"),
        "null",
        '"',
        dumps,
    ),
}


def run(args: argparse.Namespace) -> int:
    runs = load(args)
    report_unreadable(runs)
    readable = [one for one in runs if one.state != "unreadable"]
    wanted = set(expand_metrics(args.metrics, readable, off_curve=True) if readable else ())
    form = _FORMATS[args.format]
    emit(form.heading.encode())
    for lines in chain.from_iterable(_batches(one, wanted, form) for one in readable):
        if not emit(lines):
            break
    return 0 if len(readable) == len(runs) else 1


def _batches(one: Run, wanted: Collection[str], form: _Format) -> Iterator[bytes]:
    """A run's lines: curve by curve, then the numbers that belong to no curve."""
    times = dict(zip(one.times.steps, map(form.time, one.times.values), strict=True))
    for metric, series in one.metrics.items():
        if wanted and metric not in wanted:
            continue
        for start in range(0, len(series), _BATCH):
            part = series.cut(start, start + _BATCH)
            steps = list(part.steps)
            yield form.lines(
                one.name,
                metric,
                map(str, map(int, steps)),
                form.numbers(part.values),
                form.numbers(_epochs(one.epochs, part)),
                map(times.get, steps, repeat(form.unknown)),
            )
    for metric, step, value, epoch, _ in one.off_curve:
        if not wanted or metric in wanted:
            yield form.lines(one.name, metric, *zip(form.numbers([step, value, epoch, None])))


def _epochs(logged: Series, part: Series) -> Iterable[float | None]:
    near = logged.cut(bisect_left(logged.steps, part.steps[0]), bisect_right(logged.steps, part.steps[-1]))
    if near.steps == part.steps:
        return near.values
    return map(dict(zip(near.steps, near.values, strict=True)).get, part.steps)
