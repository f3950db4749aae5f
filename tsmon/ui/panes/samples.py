"""The page of sampled completions: those of one step as a table, and the text of the selected one."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from tsmon.analysis.samples import ADVANTAGE, ORDERS, TOTAL, Order, Scored
from tsmon.charts.spec import Line
from tsmon.collect.on_demand.samples import Batch, SampleSteps
from tsmon.model.run import Run
from tsmon.present import labels
from tsmon.present.lines import (
    GREEN,
    Block,
    Zone,
    clip,
    dim,
    fit,
    fitting,
    gap,
    join,
    message,
    part_of,
    rule,
    text,
    width_of,
)
from tsmon.text import figure
from tsmon.ui.panes import page
from tsmon.ui.panes.footer import Hint
from tsmon.ui.panes.page import wrapped_rows
from tsmon.ui.panes.pane import Extent

_FIGURE = 7  # cells
_LONGEST_NAME = 16
_LEAST_PREVIEW = 24
_LONGEST_TEXT = 200_000  # characters shown of a prompt or a completion
_NO_LIBRARY = (text("To read samples: install tsmon with its [samples] extra", bold=True),)
_NO_SAMPLES = (
    text("This run has no sampled completions", bold=True),
    dim("TRL saves them at each logging step, when GRPOConfig has"),
    text("log_completions=True"),
)


class Rooms(NamedTuple):
    """Rows of the table below its heading, and of the text below that."""

    table: int
    text: int


@dataclass(frozen=True)
class SamplesPage:
    run: Run
    can_read: bool = True
    listing: SampleSteps | None = None  # None until it has been read
    step: int | None = None  # None follows the newest
    batch: Batch | None = None
    weights: Mapping[str, float] = field(default_factory=dict)  # of the reward functions
    order: Order = ORDERS[0]
    ranked: Sequence[Scored] = ()
    selected: int = 0
    table_top: int = 0
    text_top: int | None = None  # set while the text has the whole page

    @property
    def problem(self) -> str | None:
        return (self.listing and self.listing.problem) or (self.batch and self.batch.problem) or None

    def rooms(self, width: int, height: int) -> Rooms:
        room = height - 3 - len(page.problem_lines(self.problem, width))
        if self.text_top is not None:
            return Rooms(0, room)
        table = max(min(len(self.ranked), (room - 1) * 2 // 5), 1)
        return Rooms(table, room - table - 1)

    def table_extent(self, width: int, height: int) -> Extent:
        return Extent(len(self.ranked), self.rooms(width, height).table, self.selected)

    def text_extent(self, width: int, height: int) -> Extent:
        return Extent(len(self._whole_text(width)), self.rooms(width, height).text)

    def draw(self, now: float, width: int, height: int) -> Block:
        head = [page.title("samples", self.run, now, width)]
        steps = [self._rule(width, height)] if self.listing and self.listing.files and self.can_read else []
        head += [*steps, *page.problem_lines(self.problem, width)]
        if not self.ranked:
            body = message(self._why_empty(), width, height - len(head) - 1)
        elif self.text_top is None:
            table = self._table(width, height)
            body = Block(
                [*table.lines, *self._short_text(width, self.rooms(width, height).text)], table.zones
            )
        else:
            rows = self.text_extent(width, height).in_view(self.text_top)
            body = Block(self._whole_text(width)[rows.start : rows.stop])
        return page.framed(head, body, self._hints() if steps else (), width, height)

    def _why_empty(self) -> Sequence[Line]:
        if self.listing and not self.listing.files:
            return () if self.problem else _NO_SAMPLES
        if self.listing and not self.can_read:
            return _NO_LIBRARY
        return [dim("No samples to show at this step." if self.batch else "Reading…")]

    def _rule(self, width: int, height: int) -> Line:
        steps = [file.step for file in self.listing.files] if self.listing else []
        step = self.batch.file.step if self.batch and self.step is None else self.step
        step = steps[-1] if step is None else step
        left = [text(f"step {step}", bold=True)]
        if self.step is None and self.run.state == "running":
            left.append(text("live", GREEN))
        if self.batch and self.batch.file.step != step:
            left.append(dim("reading…"))
        left.append(text(self.order))
        if step in steps:
            left.append(dim(f"file {steps.index(step) + 1} of {len(steps)}"))
        right = f"{self.selected + 1} of {len(self.ranked)}" if self.ranked else ""
        if self.ranked and self.text_top is not None and width >= 70:
            extent = self.text_extent(width, height)
            right = f"sample {right}, lines {part_of(extent.in_view(self.text_top), extent.total)}"
        return rule(fitting(left, gap(2), width - len(right) - 8), dim(right), width)

    def _hints(self) -> list[Hint]:
        reads = self.text_top is not None
        hints = (
            (reads, Hint("↑ ↓", "scroll", "down")),
            (True, Hint("← →", "step", "previous_step")),
            (bool(self.ranked) and not reads, Hint("enter", "read", "read")),
            (reads, Hint("n N", "sample", "next_sample")),
            (self.step is not None, Hint("0", "live" if self.run.state == "running" else "newest", "newest")),
            (True, Hint("s", "order", "order")),
            (not reads, Hint("↑ ↓", "sample", "down")),
            (True, Hint("[ ]", "jump", "jump_back")),
        )
        return [hint for applies, hint in hints if applies]

    # The table

    def _columns(self, width: int) -> dict[str, int]:
        """The figures that fit beside the reward and the start of the completion, with their widths."""
        names = [*self.weights] if len(self.weights) > 1 else []  # one function alone is the reward
        names += [ADVANTAGE] if ADVANTAGE in self.ranked[0].sample.numbers else []
        columns, room = {}, max(width * 2 // 3 - _FIGURE, 0) if width >= 2 * _LEAST_PREVIEW else 0
        for name in names:
            cells = max(min(len(name), _LONGEST_NAME), _FIGURE)
            if (room := room - cells - 2) >= 0:
                columns[name] = cells
        return columns

    def _table(self, width: int, height: int) -> Block:
        columns = self._columns(width)

        def row(pointer: Line, figures: Sequence[Line], preview: Line) -> Line:
            widths = (_FIGURE, *columns.values())
            cells = (fit(cell, cells, right=True) for cell, cells in zip(figures, widths, strict=True))
            return clip(pointer + gap(1) + join([*cells, preview], gap(2)), width - 1)

        lines, zones = [row(gap(1), [dim(name) for name in (TOTAL, *columns)], dim("completion"))], []
        for index in self.table_extent(width, height).in_view(self.table_top):
            (sample, reward), chosen = self.ranked[index], index == self.selected
            figures = [_number(reward, chosen), *(_number(sample.numbers.get(name)) for name in columns)]
            preview = text(" ".join(sample.completion[: 4 * width].split()), bold=chosen) or _blank(
                sample.completion
            )
            zones.append(Zone(0, len(lines), width, 1, "action", f"select({index})"))
            lines.append(row(labels.pointer(chosen, True), figures, preview))
        return Block(lines, zones)

    # The text

    def _whole_text(self, width: int) -> list[Line]:
        if not self.ranked:
            return []
        sample, reward = self.ranked[self.selected]
        figures = {TOTAL: reward, **sample.numbers}
        lines: list[Line] = []
        for name, value in figures.items():
            part = dim(f" {name} ") + _number(value) + gap(1)
            if lines and width_of(lines[-1] + part) <= width:
                lines[-1] += part
            else:
                lines.append(part)
        for name, words in {
            "prompt": sample.prompt,
            "completion": sample.completion,
            **sample.extras,
        }.items():
            lines += [_heading(name, words, width), *_paragraphs(words, width)]
        return lines

    def _short_text(self, width: int, room: int) -> list[Line]:
        """The end of the prompt, where the question is, and as much of the completion as fits."""
        sample = self.ranked[self.selected].sample
        prompt, completion = _paragraphs(sample.prompt, width), _paragraphs(sample.completion, width)
        shown = min(len(prompt), max(room - 2 - len(completion), (room - 2) // 3, 1)) if room >= 4 else 0
        lines = [_heading("prompt", sample.prompt, width, shown < len(prompt) and "its end")] if shown else []
        lines += prompt[len(prompt) - shown :]
        is_cut = len(lines) + 1 + len(completion) > room
        lines += [_heading("completion", sample.completion, width, is_cut and "its start"), *completion]
        for name, words in sample.extras.items():
            lines += [_heading(name, words, width), *_paragraphs(words, width)]
        return lines[:room]


def _number(value: float | None, bold: bool = False) -> Line:
    return dim("–") if value is None or math.isnan(value) else text(figure(value, 3), bold=bold)


def _blank(words: str) -> Line:
    return dim("(only white space)" if words else "(empty)")


def _heading(name: str, words: str, width: int, part: str | bool = False) -> Line:
    size = f"{len(words):,} character{'s' * (len(words) != 1)}"
    return rule(
        text(name, bold=True) + (dim(f"  {part}") if part else ()), dim(size if width >= 60 else ""), width
    )


@lru_cache(16)
def _paragraphs(words: str, width: int) -> Sequence[Line]:
    if not words.strip():
        return [gap(1) + _blank(words)]
    lines = words[:_LONGEST_TEXT].replace("\r\n", "\n").expandtabs(4).split("\n")
    rows = [gap(1) + text(row) for line in lines for _, row in wrapped_rows(line, width - 2)]
    return rows + [dim(" … the rest is not shown")] * (len(words) > _LONGEST_TEXT)
