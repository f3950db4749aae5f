"""The names that trainers usually give to each role, for the metrics that no record names."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache

from tsmon.model.framework import StepUnit, matcher

# Patterns for a name's words, in lower case and joined by `_`. The first that a metric matches decides.
_TRAIN = "(?:train(?:ing)?|trn?)"
_VAL = "(?:val|valid(?:ation|ate)?|eval(?:uation)?|dev)"
_FILLER = "(?:(?:total|all|avg|average|mean|global|lm|metrics|losses|running|current)_)*"
_OFTEN = "(?:step|batch|iter(?:ation)?)"
_LOSS = "loss(?:es)?(?:_(?:total|avg|mean))?"


def _losses(split: str, grain: str) -> str:
    """A loss, with the words for its split and for how often it is logged in any place."""
    extra = f"(?:(?:per_)?{grain}_)?{_FILLER}"
    ending = f"(?:_(?:per_)?{grain})?"
    return f"{extra}(?:{split}_{extra}{_LOSS}|{_LOSS}_{extra}{split}(?:_(?:total|loss))?){ending}"


_PATTERNS = {
    "loss": (
        _losses(_TRAIN, _OFTEN),
        f"(?:{_OFTEN}_)?{_FILLER}{_LOSS}(?:_{_OFTEN})?",
        "loss_metrics_global_avg_loss",
        _losses(_TRAIN, "epoch"),
        f"(?:epoch_)?{_FILLER}{_LOSS}(?:_epoch)?",
    ),
    "val_loss": tuple(_losses(split, grain) for split in (_VAL, "test") for grain in ("epoch", _OFTEN)),
    "reward": (
        "rollout_ep_rew_mean|charts_episodic_return|critic_rewards_mean",
        "critic_score_mean",
        f"(?:{_TRAIN}_)?(?:(?:mean|avg|average|total|episode|episodic)_)*(?:reward|return)s?(?:_mean)?",
    ),
    "val_reward": (f"{_VAL}_(?:(?:mean|avg|average|episode)_)*(?:reward|return)s?(?:_mean)?",),
    "lr": (
        f"(?:(?:{_TRAIN}|actor|charts|optim|epoch)_)*(?:lr|learning_rate)",
        "lr_.*|.*_(?:lr|learning_rate)",
    ),
    "grad_norm": (f"(?:(?:{_TRAIN}|actor|optim)_)?(?:grad(?:ient)?_norm|gnorm)",),
}
# Not `max_steps`, which in reinforcement learning is the length of an episode.
TOTALS: dict[StepUnit, tuple[str, ...]] = {
    "step": ("max_iters", "max_train_steps", "num_train_steps", "total_steps", "total_timesteps"),
    "epoch": ("epochs", "num_epochs", "max_epochs", "n_epochs"),
}
VALIDATION = f"(?i:(?:.*[^a-z])?(?:{_VAL}|test)(?:[^a-z].*)?)"  # a whole name, as it was logged


def usual_roles(names: Iterable[str]) -> dict[str, str]:
    """The metric that plays each part. Of two that fit equally well, the first that was logged."""
    found: dict[str, tuple[int, str]] = {}
    for name in names:
        for role, rank in _fits(name):
            if role not in found or rank < found[role][0]:
                found[role] = rank, name
    return {role: name for role, (_, name) in found.items()}


@lru_cache(4096)
def _fits(name: str) -> list[tuple[str, int]]:
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name[:100])
    words = "_".join(re.findall("[a-z0-9]+", spaced.lower()))
    return [
        (role, rank)
        for role, patterns in _PATTERNS.items()
        for rank, pattern in enumerate(patterns)
        if matcher((pattern,))(words)
    ]
