"""What the terminal can show, as far as its environment tells."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

_MANY_COLOURS = re.compile("256|direct|truecolor|kitty|alacritty|ghostty|wezterm|foot|iterm")
_LIGHT_BACKGROUNDS = ("7", "15")  # white and bright white, in COLORFGBG


class Capabilities(NamedTuple):
    colours: Literal[0, 16, 256] = 256  # true colour would cost bytes and add nothing
    light: bool = False
    ascii: bool = False  # draw with ASCII only
    utf8: bool = True  # otherwise names must be ASCII too


def detect(environ: Mapping[str, str], ascii: bool, theme: str) -> Capabilities:
    term = environ.get("TERM", "")
    many = _MANY_COLOURS.search(term) or environ.get("COLORTERM") in ("truecolor", "24bit")
    utf8 = _is_utf8(environ)
    said_light = environ.get("COLORFGBG", "").rpartition(";")[2] in _LIGHT_BACKGROUNDS
    return Capabilities(
        colours=0 if environ.get("NO_COLOR") or term.startswith("vt") else 256 if many else 16,
        light=theme == "light" or (theme == "auto" and said_light),
        ascii=ascii or not utf8 or is_console(environ),
        utf8=utf8,
    )


def is_console(environ: Mapping[str, str]) -> bool:
    """A text console has no braille in its font, and no background colour to report."""
    return environ.get("TERM", "").startswith(("linux", "vt", "cons"))


def _is_utf8(environ: Mapping[str, str]) -> bool:
    """No locale at all is the way of containers, whose users sit at UTF-8 terminals."""
    own = environ.get("LC_CTYPE")
    if own == "C.UTF-8":  # Python puts this in place of a locale that is C, or is not installed
        own = None
    locale = environ.get("LC_ALL") or own or environ.get("LANG") or "utf8"
    return "utf8" in locale.lower().replace("-", "")
