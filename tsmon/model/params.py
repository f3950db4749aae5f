"""The value of a run's parameter, and how it is written."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import TypeAlias

Param: TypeAlias = "str | int | float | bool | list[Param] | None"


_WITHOUT_WARMUP = ("constant", "reduce_lr_on_plateau")  # these schedules ignore it
_LISTED_ITEMS = 8  # shows LoRA's usual seven target modules whole


def overridden(params: Mapping[str, Param]) -> dict[str, str]:
    """The parameters that the Trainer records but ignores, each with the one that overrides it."""

    def is_set(key: str) -> bool:
        return isinstance(value := params.get(key), int | float) and value > 0

    found = {}
    if is_set("max_steps"):
        found["num_train_epochs"] = "max_steps"
    if is_set("warmup_steps"):
        found["warmup_ratio"] = "warmup_steps"
    if params.get("lr_scheduler_type") in _WITHOUT_WARMUP and "deepspeed.scheduler.type" not in params:
        found |= {key: "lr_scheduler_type" for key in ("warmup_steps", "warmup_ratio") if is_set(key)}
    for action in ("eval", "save", "logging"):
        if params.get(f"{action}_strategy") in ("no", "epoch"):
            found[f"{action}_steps"] = f"{action}_strategy"
    return {key: by for key, by in found.items() if params.get(key) is not None}


def in_force(params: Mapping[str, Param]) -> Mapping[str, Param]:
    """With None for each parameter that is overridden."""
    unused = overridden(params)
    return {**params, **dict.fromkeys(unused)} if unused else params


def format_setting(params: Mapping[str, Param], key: str) -> str:
    """The value of one of a run's parameters, or a word that says that it had no effect."""
    return "unused" if key in overridden(params) else format_param(params[key])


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
