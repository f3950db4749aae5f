"""`tsmon export`: every logged number, unrounded, one a line."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable, Container, Iterator, Sequence
from typing import NamedTuple

import orjson

from tsmon.commands.loading import check_metrics, load, report_unreadable
from tsmon.commands.messages import emit
from tsmon.commands.records import dumps, nonfinite_name, timestamp
from tsmon.runs.model import Run
from tsmon.runs.series import Series
from tsmon.text import printable

_BATCH = 20_000  # lines a write: little memory, and a closed pipe is noticed soon
_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")  # Excel takes the full-width forms too


class _Format(NamedTuple):
    """A line is `names`, `step`, the value and `rest`, so that each part is made once and reused."""

    heading: str
    names: str
    step: str
    rest: str
    unknown: str
    quote: str  # round a time or a non-finite number
    text: Callable[[str], str]

    def number(self, value: float | None) -> str:
        if value is None:
            return self.unknown
        return repr(value) if math.isfinite(value) else f"{self.quote}{nonfinite_name(value)}{self.quote}"

    def numbers(self, values: Sequence[float]) -> list[str]:
        """orjson writes the shortest exact form of a float ten times faster than `repr`."""
        joined = orjson.dumps(list(values)).decode()[1:-1]
        texts = joined.split(",") if joined else []
        if "null" not in joined:
            return texts
        return [self.number(v) if text == "null" else text for text, v in zip(texts, values, strict=True)]

    def time(self, seconds: float | None) -> str:
        text = timestamp(seconds, precise=True)
        return self.unknown if text is None else f"{self.quote}{text}{self.quote}"


def csv_text(text: str) -> str:
    """A cell that stays text in a spreadsheet, whichever separator its locale has."""
    text = printable(text)
    if text.lstrip().startswith(_FORMULA_STARTS):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if any(mark in text for mark in ',;"') else text


_FORMATS = {
    "csv": _Format("run,metric,step,value,epoch,time\n", "{},{},", "{},", ",{},{}\n", "", "", csv_text),
    "jsonl": _Format(
        "", '{{"run":{},"metric":{},', '"step":{},"value":', ',"epoch":{},"time":{}}}\n', "null", '"', dumps
    ),
}


def run(args: argparse.Namespace) -> int:
    runs = load(args)
    report_unreadable(runs)
    readable = [one for one in runs if one.state != "unreadable"]
    if readable:
        check_metrics(args.metrics, readable, asides=True)
    form = _FORMATS[args.format]
    emit(form.heading.encode())
    # `all` stops at a closed pipe. The bytes are UTF-8 whatever the locale, as befits a data file.
    all(emit(lines.encode()) for one in readable for lines in _batches(one, set(args.metrics), form))
    return 0 if len(readable) == len(runs) else 1


def _batches(one: Run, wanted: Container[str], form: _Format) -> Iterator[str]:
    """A run's lines: curve by curve, then the numbers that belong to no curve."""
    name = form.text(one.name)
    places = _Places(one, form)
    for metric, series in one.metrics.items():
        if wanted and metric not in wanted:
            continue
        names = form.names.format(name, form.text(metric))
        for start in range(0, len(series), _BATCH):
            part = series.cut(start, start + _BATCH)
            pairs = zip(map(places.__getitem__, part.steps), form.numbers(part.values), strict=True)
            yield "".join([f"{names}{step}{value}{rest}" for (step, rest), value in pairs])
    yield "".join(
        form.names.format(name, form.text(aside.metric))
        + form.step.format(form.unknown if aside.step is None else aside.step)
        + form.number(aside.value)
        + form.rest.format(form.number(aside.epoch), form.unknown)
        for aside in one.asides
        if not wanted or aside.metric in wanted
    )


class _Places(dict[float, tuple[str, str]]):
    """By step, the text before and after a value, which all the metrics of a row share."""

    def __init__(self, one: Run, form: _Format) -> None:
        self._form = form
        self._epochs = _by_step(one.epochs, form.numbers(one.epochs.values))
        self._times = _by_step(one.times, list(map(form.time, one.times.values)))

    def __missing__(self, step: float) -> tuple[str, str]:
        form = self._form
        rest = form.rest.format(self._epochs.pop(step, form.unknown), self._times.pop(step, form.unknown))
        self[step] = place = form.step.format(int(step)), rest
        return place


def _by_step(series: Series, texts: Sequence[str]) -> dict[float, str]:
    return dict(zip(series.steps, texts, strict=True))
