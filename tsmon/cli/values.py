"""The values that options take, checked as argparse reads them."""

from __future__ import annotations

import re
from argparse import ArgumentTypeError
from collections.abc import Sequence

EVENTS = ("started", "checkpoint", "best", "finding", "stale", "resumed", "finished", "stopped")
AXES = ("step", "epoch", "time", "tokens")

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"([0-9]{1,9}(?:\.[0-9]+)?|\.[0-9]+)([smhd])"
_POLL = (0.05, 86400)  # faster would burden the file server for no visible gain
_WIDTHS, _HEIGHTS = range(20, 2001), range(5, 501)  # from room for ticks to beyond any screen


def duration(text: str) -> float:
    """Seconds. The unit is required, since a bare 20 could as well mean minutes."""
    valid = re.fullmatch(f"(?:{_PART})+", text)
    total = sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_PART, text))
    if not valid or not total:
        raise ArgumentTypeError(f"{text!r} is not a duration such as 90s, 20m, 6h or 1h30m")
    return total


def poll(text: str) -> float:
    value = _number(text)
    if not _POLL[0] <= value <= _POLL[1]:
        raise ArgumentTypeError(f"{text!r} is not a number of seconds from {_POLL[0]} to {_POLL[1]}")
    return value


def smoothing(text: str) -> float:
    value = _number(text)
    if not 0 <= value < 1:
        raise ArgumentTypeError(f"{text!r} is not a weight from 0 to below 1, such as 0.9")
    return value


def size(text: str) -> tuple[int, int]:
    match = re.fullmatch("([0-9]{1,9})[xX]([0-9]{1,9})", text)
    if not match or int(match[1]) not in _WIDTHS or int(match[2]) not in _HEIGHTS:
        limits = f"{_WIDTHS[0]}x{_HEIGHTS[0]} to {_WIDTHS[-1]}x{_HEIGHTS[-1]}"
        raise ArgumentTypeError(f"{text!r} is not COLUMNSxLINES from {limits}, such as 120x30")
    return int(match[1]), int(match[2])


def fail_on_words() -> list[str]:
    from typing import get_args

    from tsmon.model.run import SEVERITIES, Kind, Status

    return list(dict.fromkeys([*SEVERITIES, *get_args(Kind), *get_args(Status)]))


def hook_words() -> list[str]:
    from typing import get_args

    from tsmon.model.run import SEVERITIES, Kind

    return [*EVENTS, "failed", *SEVERITIES, *get_args(Kind)]


def fail_on(text: str) -> list[str]:
    return words(text, fail_on_words())


def words(text: str, known: Sequence[str]) -> list[str]:
    """A comma-separated list. A mistyped word is refused, as it would never match."""
    given = [word.strip() for word in text.split(",")]
    for word in given:
        if word not in known:
            raise ArgumentTypeError(f"{word!r} is not one of {', '.join(known)}")
    return given


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return float("nan")  # which lies in no range


def role(text: str) -> tuple[str, str]:
    """A role and its metric. With no metric, none plays the role."""
    from tsmon.model.framework import MAIN_ROLES

    name, equals, metric = text.partition("=")
    if not equals or name not in MAIN_ROLES:
        raise ArgumentTypeError(f"{text!r} is not ROLE=METRIC, with one of {', '.join(MAIN_ROLES)}")
    return name, metric
