"""Which of a step's completions earned the most."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from tsmon.frameworks.table import DEFAULT
from tsmon.model.run import Run
from tsmon.model.sample import Sample

Order = Literal["best first", "worst first", "by prompt"]
ORDERS: tuple[Order, ...] = ("best first", "worst first", "by prompt")
ADVANTAGE = "advantage"
TOTAL = DEFAULT.metrics.candidates("reward")[0]  # the column of the sum is named as its metric is


class Scored(NamedTuple):
    sample: Sample
    reward: float | None


def reward_weights(run: Run, samples: Sequence[Sample]) -> dict[str, float]:
    """The columns that are reward functions, each with its weight. A script may log other numbers too."""
    columns = list(dict.fromkeys(name for sample in samples for name in sample.numbers if name != ADVANTAGE))
    logged = list(run.roles.reward_functions.values())
    if not set(logged) & set(columns):
        logged = [TOTAL] if TOTAL in columns else columns
    weights = run.plan.reward_weights
    # The weights are in the order of the functions, which the columns keep and a saved history does not.
    functions = [name for name in columns if name in logged]
    if len(weights) > len(functions):
        weights = ()
    # TRL puts the rewards of environments after those of the functions, each with a weight of 1.
    return dict.fromkeys(functions, 1.0) | dict(zip(functions, weights, strict=False))


def ranked(samples: Sequence[Sample], weights: dict[str, float], order: Order) -> list[Scored]:
    """Those without a reward come last. By prompt, each prompt's best comes first."""
    scored = [Scored(sample, _reward(sample, weights)) for sample in samples]
    sign = 1 if order == "worst first" else -1
    prompts = {prompt: place for place, prompt in enumerate(dict.fromkeys(each.prompt for each in samples))}
    return sorted(
        scored,
        key=lambda each: (
            prompts[each.sample.prompt] if order == "by prompt" else 0,
            each.reward is None,
            sign * (each.reward or 0),
        ),
    )


def _reward(sample: Sample, weights: dict[str, float]) -> float | None:
    """The weighted sum of the functions that apply, as TRL takes it."""
    values = ((weight, sample.numbers.get(name, math.nan)) for name, weight in weights.items())
    terms = [weight * value for weight, value in values if not math.isnan(value)]
    return sum(terms) if terms and not math.isnan(sum(terms)) else None
