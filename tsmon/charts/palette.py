"""Colours and symbols."""

from typing import NamedTuple

# Indices into the 256-colour palette: blue, gold, green, magenta, cyan, red, grey, violet. The shades
# keep apart under each kind of colour blindness, and when a terminal has only 16 colours.
# The six after those differ from all others only among 256 colours.
_DARK = (69, 178, 42, 169, 117, 160, 249, 129, 154, 173, 51, 29, 200, 229)
_LIGHT = (26, 136, 22, 90, 30, 167, 238, 170, 57, 198, 139, 124, 64, 201)
COLOURS = len(_DARK)
ERROR, WARNING = 196, 166  # legible on either background

_LETTERS = "ABCDEFGHJKLMNPQSTUWYZabcdefghkmnpqrstuwyz23456789"  # none that looks like a mark or a line
_SYMBOLS = "●■▼◆○□▽◇" + _LETTERS  # ▲ is the cursor
_ASCII_SYMBOLS = "o#@+%&=$" + _LETTERS


class Glyphs(NamedTuple):
    upright: str
    y_tick: str
    corner: str
    level: str
    x_tick: str
    point: str
    nonfinite: str
    above: str
    below: str
    best: str
    resume: str
    note: str
    warning: str
    error: str
    ellipsis: str
    range_top: str
    range_bottom: str
    score: str
    estimated: str  # the x axis, where steps were estimated
    evaluations: str = "◆■▼●◇□▽○"  # one for each evaluation curve that goes with a training curve
    bars: str = "▁▂▃▄▅▆"  # none fills its cell, so that the sparkline of the next row stays apart


_UNICODE = Glyphs(*"│┤└─┬•×↑↓★↻i!✗…┬┴●╌")
_ASCII = Glyphs(*"|++-+ox^v*Ri!X~--o~")._replace(evaluations=_ASCII_SYMBOLS[:8], bars="_.-=+*#")


def glyphs(ascii: bool) -> Glyphs:
    return _ASCII if ascii else _UNICODE


def run_colour(index: int, light: bool = False) -> int:
    colours = _LIGHT if light else _DARK
    return colours[index % len(colours)]


def hex_of(colour: int) -> str:
    """For a page or a figure: `#005fd7`."""
    from rich.color import Color

    return Color.from_ansi(colour).get_truecolor().hex


def run_symbol(index: int, ascii: bool = False) -> str:
    """There are 57, so with the 14 colours no two of 798 runs look alike."""
    symbols = _ASCII_SYMBOLS if ascii else _SYMBOLS
    return symbols[index % len(symbols)]
