"""Converts between tsmon's lines, Textual's strips and the painter's rows."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache

from rich.color import Color, ColorSystem
from rich.segment import Segment
from rich.style import Style
from textual.strip import Strip

from tsmon.charts.spec import Line
from tsmon.present.lines import clip, width_of
from tsmon.ui.terminal.painter import Pen, Row


@lru_cache(256)  # a frame has about 100, and most stay the same or were drawn ahead
def strip_of(line: Line, width: int) -> Strip:
    """Exactly `width` cells. Segments are plain text, so nothing in them is read as markup."""
    if (cells := width_of(line)) > width:
        cells = width_of(line := clip(line, width))
    segments = [Segment(text, _style(colour, dim, bold)) for text, colour, dim, bold in line]
    return Strip([*segments, Segment(" " * (width - cells), _style(None, False, False))], width)


def row_of(strips: Iterable[Strip]) -> Row:
    return [(text, _pen(style)) for strip in strips for text, style, _ in strip]


@lru_cache(1024)
def _style(colour: int | None, dim: bool, bold: bool) -> Style:
    return Style(color=None if colour is None else Color.from_ansi(colour), dim=dim, bold=bold)


@lru_cache(1024)
def _pen(style: Style | None) -> Pen:
    """The terminal's own background stays. A highlight becomes reverse video, which needs no colours."""
    if style is None:
        return Pen()
    colour = style.color.downgrade(ColorSystem.EIGHT_BIT).number if style.color else None
    highlighted = style.bgcolor is not None and style.bgcolor.number is not None
    return Pen(colour, bool(style.dim), bool(style.bold), bool(style.reverse) or highlighted)
