"""The value of a run's parameter, and how it is written."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TypeAlias

Param: TypeAlias = "str | int | float | bool | list[Param] | None"


_LISTED_ITEMS = 8  # shows LoRA's usual seven target modules whole


def format_param(value: Param) -> str:
    """As one would type it: 3e-4, 0.1, true, [q_proj, v_proj]. Different numbers never look the same."""
    if value is None:
        return "none"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return _format_float(value)
    if isinstance(value, list):
        items = [format_param(item) for item in value[:_LISTED_ITEMS]]
        return f"[{', '.join(items)}{', …' if len(value) > _LISTED_ITEMS else ''}]"
    return str(value) or '""'


@lru_cache(1024)
def _format_float(value: float) -> str:
    if not math.isfinite(value) or value == 0 or 0.1 <= abs(value) < 1e7:
        return repr(value).removesuffix(".0")
    forms = (f"{value:.{digits}e}" for digits in range(17))
    mantissa, exponent = next(form for form in forms if float(form) == value).split("e")
    return f"{mantissa}e{int(exponent)}"
