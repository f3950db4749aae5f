"""Colours and symbols."""

from __future__ import annotations

from typing import NamedTuple

# Indices into the 256-colour palette, after Okabe and Ito's set for colour-blind readers.
_DARK = (39, 208, 36, 170, 227, 63, 160, 250)
_LIGHT = (26, 166, 30, 127, 142, 18, 124, 240)
ERROR, WARNING = 196, 172  # legible on either background

_LETTERS = "ABCDEFGHJKLMNPQSTUWYZabcdefghkmnpqrstuwyz23456789"  # none that looks like a mark or a line
_SYMBOLS = "●■▲◆○□△◇" + _LETTERS
_ASCII_SYMBOLS = "o#@+%&=$" + _LETTERS


class Glyphs(NamedTuple):
    upright: str
    y_tick: str
    corner: str
    level: str
    x_tick: str
    point: str
    evaluations: str  # one symbol for each evaluation curve that goes with a training curve
    nonfinite: str
    above: str
    below: str
    best: str
    resume: str
    note: str
    warning: str
    error: str
    ellipsis: str
    bars: str


_UNICODE = Glyphs(*"│┤└─┬•", "◆■▲●◇□△○", *"×↑↓★↻i!✗…", "▁▂▃▄▅▆▇█")
_ASCII = Glyphs(*"|++-+o", "o#@+%&=$", *"x^v*Ri!X~", "_.-=+*#")


def glyphs(ascii: bool) -> Glyphs:
    return _ASCII if ascii else _UNICODE


def run_colour(index: int, light: bool = False) -> int:
    colours = _LIGHT if light else _DARK
    return colours[index % len(colours)]


def run_symbol(index: int, ascii: bool = False) -> str:
    """There are 57, so with the 8 colours no two of 456 runs look alike."""
    symbols = _ASCII_SYMBOLS if ascii else _SYMBOLS
    return symbols[index % len(symbols)]
