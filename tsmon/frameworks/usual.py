"""The names that trainers usually give to each role, for the metrics that no record names."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from tsmon.model.framework import StepUnit, matcher

# These are patterns for a name's words, in lower case and joined by `_`.
_TRAIN = "(?:train(?:ing)?|trn?)"
_VAL = "(?:val|valid(?:ation|ate)?|eval(?:uation)?|dev)"
_LOSS = "loss(?:es)?"
_OFTEN = "step|batch|iter(?:ation)?|per"
_WHOLE = "total|all|overall|sum|lm"
_FILLER = "avg|average|mean|global|running|current|vs|data|scalars?|metrics?|stats|logs?|charts|summary|info"
_OF_A_PART = "policy|pg|actor|critic|value|q|td|entropy|d|g|dis\\w*|gen\\w*|scale|weight|best|std|min|max"
_NAMED = 99  # the rank of a loss with a word of its own
# The first that a metric matches decides.
_PATTERNS = {
    "reward": (
        "rollout_ep_rew_mean|charts_episodic_return|critic_rewards_mean",
        "critic_score_mean",
        f"(?:{_TRAIN}_)?(?:(?:mean|avg|average|total|episode|episodic)_)*(?:reward|return)s?(?:_mean)?",
    ),
    # Beside a sign of reinforcement learning, a score is the reward.
    "rl": ("epsilon|eps|exploration(?:_rate)?|episodes?(?:_.*)?|(?:(?:mean|avg|max)_)?q(?:_values?)?",),
    "score": ("(?:(?:mean|avg|average|total|episode|game)_)*scores?",),
    "val_reward": (f"{_VAL}_(?:(?:mean|avg|average|episode)_)*(?:reward|return)s?(?:_mean)?",),
    "lr": (
        f"(?:(?:{_TRAIN}|actor|charts|optim|epoch)_)*(?:lr|learning_rate)",
        "lr_.*|.*_(?:lr|learning_rate)",
    ),
    "grad_norm": (f"(?:(?:{_TRAIN}|actor|optim)_)?(?:grad(?:ient)?_norm|gnorm)",),
}
_TOTAL_STEPS = ("max_iters", "max_train_steps", "num_train_steps", "total_steps", "total_timesteps")
_TOTAL_EPOCHS = ("epochs", "num_epochs", "max_epochs", "n_epochs")
VALIDATION = f"(?i:(?:.*[^a-z])?(?:{_VAL}|test)(?:[^a-z].*)?)"  # a whole name, as it was logged


def usual_totals(has_reward: bool) -> dict[StepUnit, tuple[str, ...]]:
    """The parameters that give a training's length. With a reward, `max_steps` is that of an episode."""
    return {"step": (*_TOTAL_STEPS, *["max_steps"] * (not has_reward)), "epoch": _TOTAL_EPOCHS}


def usual_roles(names: Iterable[str]) -> dict[str, str]:
    """The metric that plays each part. Of two that fit equally well, the first that was logged."""
    fitting: defaultdict[str, list[tuple[tuple[int, ...], str]]] = defaultdict(list)
    for name in names:
        for role, rank in _fits(name):
            fitting[role].append((rank, name))
    signs, scores = fitting.pop("rl", None), fitting.pop("score", None)
    if signs and scores and "reward" not in fitting:
        fitting["reward"] = scores
    best = {role: min(found, key=lambda one: one[0]) for role, found in fitting.items()}
    # A loss with a name of its own, such as `mse_loss`, is the loss only if there is no other.
    return {
        role: name
        for role, (rank, name) in best.items()
        if rank[0] != _NAMED or (len(fitting[role]) == 1 and not {"reward", "part"} & fitting.keys())
        if role != "part"
    }


@lru_cache(4096)
def _fits(name: str) -> list[tuple[str, tuple[int, ...]]]:
    words = re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name[:100]).lower())
    if any(map(matcher((_LOSS,)), words)):
        return [_as_loss(words)]
    return [
        (role, (rank,))
        for role, patterns in _PATTERNS.items()
        for rank, pattern in enumerate(patterns)
        if matcher((pattern,))("_".join(words))
    ]


def _as_loss(words: list[str]) -> tuple[str, tuple[int, ...]]:
    """Its role, and its rank there: training losses by step come first, and validation before tests."""

    def has(pattern: str) -> bool:
        return any(map(matcher((pattern,)), words))

    if has(_OF_A_PART):
        return "part", (0,)
    is_split = matcher((_TRAIN, _VAL, "test(?:ing)?"))
    split = next(filter(is_split, reversed(words)), "")  # the last, as in `train/val_loss`
    is_plain = matcher((_LOSS, _OFTEN, _WHOLE, _FILLER, "epoch"))
    named = 0 if all(is_plain(word) or is_split(word) for word in words) else _NAMED
    if split and not matcher((_TRAIN,))(split):
        return "val_loss", (named, split.startswith("test"), has(_OFTEN), not has(_WHOLE))
    return "loss", (named, has("epoch"), not split, not has(_WHOLE))
