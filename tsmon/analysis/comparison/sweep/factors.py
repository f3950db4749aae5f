"""The parameters that a sweep varies, whether its runs record them or only their names tell."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from tsmon.analysis.comparison.sweep.names import Token
from tsmon.analysis.comparison.sweep.repeats import COUNTING_WORDS, Stem
from tsmon.frameworks.table import ANY
from tsmon.model.framework import matcher
from tsmon.model.params import Param, format_param

_SEED = re.compile(r"(^|[._])(seed|random_state)$")
_FOLD = re.compile(r"(^|\.)(cv_)?fold(_id|_idx|_index)?$")
_SEED_IN_TEXT = re.compile(r"(seed|fold|(?<![a-z])s)[-_=]?[0-9]+", re.IGNORECASE)
_ROUNDED = 0.06  # names round values: `lr4.4e-06`


class Value(NamedTuple):
    """One value of a factor."""

    text: str
    number: float | None
    phrase: str  # with its key: `learning_rate=3e-3`, or `rho0.70` as the name has it


class Factor(NamedTuple):
    key: str
    values: Sequence[Value | None]  # one for each run; None where unknown
    recorded: bool
    twins: tuple[Factor, ...] = ()  # others that divide the runs in just the same way


def is_seed(key: str) -> bool:
    return _SEED.search(key) is not None


def is_fold(key: str) -> bool:
    return _FOLD.search(key) is not None


def is_setting(key: str) -> bool:
    """Whether another value of this parameter makes another configuration."""
    return not (is_seed(key) or is_fold(key) or matcher(ANY.params.incidental)(key))


def comparable(key: str, value: Param) -> Hashable:
    """A value as it counts for telling configurations apart."""
    if isinstance(value, list):
        items = [str(comparable(key, item)) for item in value]
        return tuple(sorted(items) if "modules" in key else items)  # PEFT writes sets, in any order
    if isinstance(value, str):
        return _SEED_IN_TEXT.sub("", value)  # such as the path of the model that this seed began from
    return "NaN" if isinstance(value, float) and math.isnan(value) else value


def recorded_factor(key: str, params: Sequence[Mapping[str, Param]]) -> Factor:
    known: dict[Hashable, Value] = {}
    values: list[Value | None] = []
    for one in params:
        if key not in one:
            values.append(None)
            continue
        value = one[key]
        if (same := comparable(key, value)) not in known:
            number = value if isinstance(value, (int, float)) and not isinstance(value, bool) else math.nan
            text = format_param(value)
            known[same] = Value(text, number if abs(number) < 1e300 else None, f"{key}={text}")
        values.append(known[same])
    return Factor(key, values, recorded=True)


def name_factors(stems: Sequence[Stem]) -> list[Factor]:
    """A factor for each key with several values, and one for each place among the words that differ."""
    stems = _with_words_apart(stems)
    by_key: dict[str, dict[int, Token]] = defaultdict(dict)
    for index, stem in enumerate(stems):
        seen: Counter[str] = Counter()
        for token in stem:
            if token.value is not None:
                seen[token.key] += 1
                key = token.key or "number"
                by_key[key if seen[token.key] == 1 else f"{key} {seen[token.key]}"][index] = token
    factors = []
    for key, tokens in by_key.items():
        first = {token.value: token for token in reversed(tokens.values())}
        if len(first) > 1 and len(tokens) * 2 >= len(stems):
            known = {value: _named_value(token) for value, token in first.items()}
            values = [known[tokens[i].value] if i in tokens else None for i in range(len(stems))]
            factors.append(Factor(key, values, recorded=False))

    keys = {factor.key for factor in factors}
    factors = [factor for factor in factors if factor.key.lower() not in COUNTING_WORDS or _recurs(factor)]
    words = [
        [token.text for token in stem if token.value is None or (token.key or "number") not in keys]
        for stem in stems
    ]
    uses = Counter(word for its in words for word in set(its))
    words = [[word for word in its if uses[word] < len(stems)] for its in words]
    places = max(map(len, words), default=0)
    for place in range(places):
        column = [its[place] if place < len(its) else "" for its in words]
        times = Counter(filter(None, column))
        if 2 * sum(number == 1 for number in times.values()) >= times.total():
            continue  # words that runs have to themselves are names, and no parameter
        key, used = "name" if places == 1 else f"name {place + 1}", set(column)
        named = {word: Value(word or "none", None, word) for word in used}
        if len(used) == 2 and "" in used:  # one word that is there or not
            key, named = max(used), {word: Value("yes" if word else "no", None, word) for word in used}
        factors.append(Factor(key, [named[word] for word in column], recorded=False))
    return factors


def _with_words_apart(stems: Sequence[Stem]) -> list[Stem]:
    """In `bert_3e-5` and `gpt_3e-5` the word is no key of the number, as it differs at the same place."""
    keys_at = defaultdict(set)
    for stem in stems:
        for place, token in enumerate(stem):
            if token.key and token.text[len(token.key)] in "-_ ":
                keys_at[place].add(token.key)
    uses = Counter(key for stem in stems for key in {token.key for token in stem})
    words = {key for keys in keys_at.values() if len(keys) > 1 for key in keys if uses[key] < len(stems)}

    def parts(token: Token) -> Stem:
        if token.key not in words:
            return (token,)
        return Token(token.key), Token(token.value_text, "", token.value)

    return [tuple(part for token in stem for part in parts(token)) for stem in stems]


def _recurs(factor: Factor) -> bool:
    known = list(filter(None, factor.values))
    return len(set(known)) < len(known)


def _named_value(token: Token) -> Value:
    number = token.value if isinstance(token.value, float) else None
    return Value(token.value_text, number, token.text)


def distinct(recorded: Iterable[Factor], named: Iterable[Factor]) -> list[Factor]:
    """The factors that vary, without those that only restate another, and with twins as one."""
    usual = ANY.params.usual
    ordered = sorted(recorded, key=lambda one: usual.index(one.key) if one.key in usual else len(usual))
    for base in [one for one in ordered if one.key.endswith("name_or_path")]:
        ordered = [one for one in ordered if one is base or not _comes_with(one, base)]
    extra = []
    for factor in named:
        place = next((place for place, one in enumerate(ordered) if _restates(factor, one)), None)
        if place is None:
            extra.append(factor)
        else:
            ordered[place] = _completed(ordered[place], factor)
    kept: dict[Hashable, Factor] = {}
    for factor in (*ordered, *extra):
        order: dict[Value | None, int] = {}
        split = tuple(order.setdefault(value, len(order)) for value in factor.values)
        if len(order.keys() - {None}) > 1:
            # In a random search every number is tried once, so all split the runs alike, yet are unrelated.
            slot = len(kept) if is_drawn(factor.values) else split
            first = kept.setdefault(slot, factor)
            if first is not factor:
                kept[slot] = first._replace(twins=(*first.twins, factor))
    return list(kept.values())


def is_drawn(values: Sequence[Value | None]) -> bool:
    """Whether most runs have a number of their own, as in a random search."""
    tried = set(values)
    return len(tried) * 2 > len(values) > 4 and all(one is None or one.number is not None for one in tried)


def _comes_with(factor: Factor, base: Factor) -> bool:
    """Whether it only describes the base model, as its number of layers does."""
    pairs = set(zip(base.values, factor.values, strict=True))
    return factor.key.startswith("model.") and len(pairs) == len(set(base.values))


def _restates(named: Factor, recorded: Factor) -> bool:
    both = {(one, other) for one, other in zip(named.values, recorded.values, strict=True) if one and other}
    return len({other for _, other in both}) > 1 and all(
        one.number is not None
        and other.number is not None
        and math.isclose(one.number, other.number, rel_tol=_ROUNDED)
        for one, other in both
    )


def _completed(recorded: Factor, named: Factor) -> Factor:
    """A run that has yet to save its parameters gets the value from its name."""
    pairs = list(zip(named.values, recorded.values, strict=True))
    meant = {one: other for one, other in pairs if one and other}
    for one, _ in pairs:
        if one and one not in meant:
            text = format_param(one.number)
            meant[one] = Value(text, one.number, f"{recorded.key}={text}")
    return recorded._replace(values=[other or (one and meant[one]) for one, other in pairs])
