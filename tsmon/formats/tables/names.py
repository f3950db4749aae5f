"""What a column is, going by the words of its name, and whether a set of columns is a training's."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Literal

Kind = Literal[
    "step", "epoch", "round", "tally", "index", "total", "time", "phase", "group", "setting",
    "example", "summary", "loss", "reward", "rate", "score", "aside", "other",
]  # fmt: skip

_SPLIT = "train(?:ing)?|trn?|val|valid(?:ation)?|eval|test|dev"
_NUMBER = "(?:_(?:num|number|no|idx|index|id|count))?"
_STEP = "(?:step|iter|iteration|update)"
_OTHER_LOSSES = (
    "packets?|pkt|frame|path|stop|profit|and|win|wins|gain|power|energy|heat|weight|hearing|hair|pressure|head"
    "|insertion|return|water|forest|cover|credit|net|gross|capital|expected|job|data|signal|unrealized|realized"
)


def _has(words: str) -> str:
    return f"(?:.*_)?(?:{words})[0-9]*(?:_.*)?"


# Patterns for a name's words, in lower case and joined by `_`. The first that matches decides.
# Of several counters, the one that is listed first is tried first as the table's axis.
_PATTERNS: tuple[tuple[Kind, str], ...] = (
    ("step", f"(?:trainer_|train_)?global_{_STEP}s?|(?:time_)?total_timesteps|num_updates"),
    ("step", f"(?:(?:train|training|current|opt|optimizer|env)_)?step{_NUMBER}|current_steps"),
    ("step", f"(?:(?:train|training)_)?(?:{_STEP}|it|itr|timestep){_NUMBER}"),
    ("epoch", f"(?:(?:train|current|global)_)?(?:epoch|epoca|época|epoche|époque|эпоха){_NUMBER}|epochs|ep"),
    ("round", f"(?:episode|round|generation|gen){_NUMBER}|episodes"),
    ("tally", f"(?:(?:total|env|num|train|training)_)?(?:{_STEP}|timestep|iter)s"),
    ("index", f"(?:batch|minibatch){_NUMBER}|unnamed_[0-9]+|index|"),
    ("total", f"(?:max|total|num|n)_(?:epochs?|{_STEP}s?)"),
    ("time", "timestamp|time_stamp|wall_?time|ts|time|date|datetime|date_time|created_at"),
    ("phase", "phase|split|mode|set|subset|stage|type|event|kind"),
    ("group", f"(?:k_?)?fold{_NUMBER}|seed|(?:run|trial|model|experiment|exp)(?:_id|_name)?"),
    ("setting", "batch_size|bs|dropout|optimizer|hidden(?:_.*)?|(?:num_|n_)?layers|method|algorithm|dataset"),
    ("summary", _has("best|final")),
    (
        "example",
        "(?:(?:sample|example|item|image|img|question|user|patient|request|task)_)?(?:id|idx|uid|uuid)"
        "|y(?:_.*)?|(?:(?:true|pred|predicted)_)?(?:label|class)|target|pred|prediction|predicted|actual"
        "|text|prompt|question|answer|input|output|response|image|file|file_?name|action"
        "|price|amount|team|player|(?:latency|rtt|jitter)(?:_.*)?",
    ),
    (
        "other",
        f"(?!(?:{_SPLIT})_){_has(f'(?:{_OTHER_LOSSES})_loss(?:es)?|loss_(?:rate|ratio|pct|percent|amount)')}",
    ),
    ("loss", _has("(?!gloss)[a-z]{0,8}loss(?:es)?[dg]?|nll|elbo|cross_entropy|perplexity|ppl")),
    ("reward", _has("rewards?|rew|(?:episode|episodic|ep|mean|avg|eval|train)_returns?")),
    ("rate", _has("lr|learning_rate|grad_norm|epsilon")),
    (
        "score",
        _has("acc|accuracy|top|f|precision|recall|auc|auroc|map|m_ap|ap|m?iou|io_u|dice|bleu|rouge|psnr|ssim")
        + f"|{_has('mse|rmse|mae|wer|cer|fid|err|error|cost|score|entropy|kl|margin|fitness')}",
    ),
    ("aside", _has(f"{_SPLIT}|time|elapsed|duration|seconds|sec|tokens|samples|length|mem|memory|fps|value")),
)
_COMPILED = [(kind, re.compile(pattern).fullmatch) for kind, pattern in _PATTERNS]
_HAS_SPLIT = re.compile(f"{_has(_SPLIT)}|(?:{_SPLIT})(?:loss|acc)").fullmatch
_TRAININGS_NAME = re.compile(
    r"(?i)train(?:ing)?[-_ ]?(?:log|hist|metric|curve|stat|progress)|loss(?:es)?[-_.]"
)
_LONGEST_NAME = 120
COUNTERS: tuple[Kind, ...] = ("step", "epoch", "round", "tally")


@lru_cache(4096)
def _classify(name: str) -> tuple[int, Kind, bool]:
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name[:_LONGEST_NAME])
    words = "_".join(re.findall(r"[^\W_]+", spaced.lower()))
    rank = next((rank for rank, (_, matches) in enumerate(_COMPILED) if matches(words)), None)
    return rank or 0, "other" if rank is None else _COMPILED[rank][0], bool(_HAS_SPLIT(words))


def kind(name: str) -> Kind:
    return _classify(name)[1]


def counters(names: Iterable[str]) -> list[str]:
    """Those that may count the table's rows, the likeliest first."""
    return sorted((name for name in names if kind(name) in COUNTERS), key=_classify)


def is_header(names: Collection[str]) -> bool:
    """Whether these cells could head a training's table."""
    return any(len(name) <= _LONGEST_NAME and kind(name) in (*COUNTERS, "loss") for name in names)


def objection(names: Collection[str], file_name: str, is_named: bool) -> str:
    """Why columns of these names are no training's; empty if they are one's.

    No one name is proof: data sets have counters, and an insurer's or a network's has a `loss`.
    """
    is_called_so = _TRAININGS_NAME.search(file_name) is not None
    is_expected = is_named or is_called_so
    kinds = Counter(map(kind, names))
    split = [kind(name) for name in names if _classify(name)[2]]  # such as `val_loss`
    known = 1 - (kinds["other"] + kinds["example"]) / len(names)
    is_counted = any(kinds[one] for one in COUNTERS)
    is_plain = "loss" in split or bool(kinds["loss"] and kinds["rate"])
    if kinds["example"] and not (is_plain and is_counted):
        example = next(name for name in names if kind(name) == "example")
        return f"its column {example!r} is that of a data set or of predictions"
    if not is_counted:
        is_history = is_plain and kinds["loss"] + kinds["score"] > 1
        is_comparison = kinds["summary"] or kinds["group"] or kinds["setting"]
        fits = (is_expected or is_history) if known == 1 else (is_expected and is_history and known > 0.5)
        return "" if kinds["loss"] and fits and not is_comparison else "no column counts steps or epochs"
    is_likely = is_expected or known > 2 / 3
    signs = (
        is_plain or "score" in split or "reward" in split,
        kinds["loss"] and (is_likely or kinds["epoch"] or kinds["loss"] + kinds["reward"] > 1),
        kinds["reward"] and (is_likely or kinds["round"] or kinds["rate"]),
        kinds["score"] and (kinds["rate"] or (kinds["epoch"] and is_likely) or (is_expected and known == 1)),
        kinds["score"] and is_called_so,
        kinds["epoch"] and split.count("aside") > 1 and is_likely,
    )
    return "" if any(signs) else "no column is named like a loss, a reward or a validation score"
