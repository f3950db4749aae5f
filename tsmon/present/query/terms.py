"""The terms of a query: how each is written, whether it holds for a run, and what is wrong with it."""

from __future__ import annotations

import fnmatch
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeGuard

from tsmon.model.params import Param, format_param
from tsmon.model.run import Run
from tsmon.present.query.keys import (
    CHOICES,
    DURATIONS,
    FIELDS,
    LABELS,
    is_known,
    labels_of,
    rate_bounds,
    unknown_key,
    value_of,
)
from tsmon.present.query.results import QueryProblem
from tsmon.text import printable

OPERATORS: dict[str, Callable[[float, float], bool]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "!=": operator.ne,
    "==": operator.eq,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
_EQUALITY = ("=", "==", "!=")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_SPAN = re.compile(r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)([smhdw])")
_HALF_TYPED = re.compile(r"(?<=[0-9.])e[-+]?$|^[-+.]$")
# In a run's name, `_` and `-` join words. They part two settings only after a number, or before `word=`.
_KEY_START = r"(?:(?<![\w.-])|(?<![A-Za-z0-9])[0-9]+[_-])"
_NUMBER_END = r"(?![A-Za-z0-9]|[.-][0-9])"
_TEXT_END = r"(?:(?![\w.-])|[_-][A-Za-z]+=)"
_SIGN = "|".join(OPERATORS)
_QUOTED = r'"[^"]*"?'  # the closing quote may be yet to come
_SPACED = re.compile(rf"({_QUOTED})|\s*({_SIGN}|\|)\s*")
_TERM = re.compile(rf'(?:{_QUOTED}|[^\s"])+')
_ALTERNATIVE = re.compile(rf'(?:{_QUOTED}|[^|"])+')
_CONDITION = re.compile(rf'((?:"[^"]*"|[^"])+?)({_SIGN})(.*)', re.DOTALL)
_TAG = re.compile(r"(?:#|tag:)(.*)", re.DOTALL)
_ALIKE = 0.75  # difflib's own 0.6 takes "nothing" for not_learning
_SHORTEST_PREFIX = 4  # `fini` means finished, but `run` is in too many names to mean running


@dataclass(frozen=True)
class Word:
    """A label; else part of a name, or a glob. It may be a tag too."""

    text: str  # in lower case
    never_label: bool = False

    def among(self, runs: Sequence[Run]) -> Word:
        """`reward` stands for `reward_collapse` only where no name or tag has that word."""
        if self._labels and self.text not in LABELS:
            plain = Word(self.text, never_label=True)
            return plain if any(map(plain.holds, runs)) else self
        return self

    def holds(self, run: Run, _: float = 0) -> bool:
        if run.tags and any(self._pattern(tag.lower()) for tag in run.tags):
            return True
        if self._labels:  # so `finished` does not pick the run "unfinished", nor `nan` "nanogpt"
            return not self._labels.isdisjoint(labels_of(run))
        name = printable(run.name).lower()
        return self.text in name or bool(self._name_glob and self._name_glob.match(name))

    def problem(self, runs: Sequence[Run]) -> QueryProblem | None:
        if self.text in ("and", "or", "not", "&", "&&"):
            return QueryProblem(
                "syntax", f"'{self.text}' is not understood: write a b for and, a|b for or, !a for not"
            )
        if not self.text:
            return QueryProblem("syntax", "a word or a tag is missing, as after a lone ! or #")
        if self._labels or any(map(self.holds, runs)):
            return None
        if self.text.startswith(("<", ">", "=")):
            return QueryProblem("syntax", f"'{self.text}' needs a name in front, as in step>100")
        if self.text.startswith("!"):
            return QueryProblem(
                "syntax", f"'{self.text}': a ! goes before the whole term, as in !failed|stale"
            )
        near = _did_you_mean(self.text, {*LABELS, *(tag for run in runs for tag in run.tags)})
        what = "no name, tag, status or finding"
        return QueryProblem("word", f"'{self.text}' matches {f'nothing{near}' if near else what}")

    @cached_property
    def _labels(self) -> frozenset[str]:
        if self.never_label:
            return frozenset()
        may_be_cut = len(self.text) >= _SHORTEST_PREFIX and self.text not in LABELS
        return frozenset(
            one for one in LABELS if one == self.text or (may_be_cut and one.startswith(self.text))
        )

    @cached_property
    def _pattern(self) -> Callable[[str], object]:
        return _matcher(self.text)

    @cached_property
    def _name_glob(self) -> re.Pattern[str] | None:
        """It need not name the folders above."""
        folders = "" if self.text.startswith("*") else "(?:.*/)?"
        return re.compile(folders + fnmatch.translate(self.text)) if _is_glob(self.text) else None


@dataclass(frozen=True)
class Condition:
    key: str
    sign: str
    wanted: tuple[str, ...]  # several only with `=` and `!=`

    @property
    def has_choices(self) -> bool:
        return self.key in CHOICES

    def among(self, _: Sequence[Run]) -> Condition:
        return self

    def takes(self, text: str) -> bool:
        """Whether the text could be one more of its values."""
        if self.sign not in _EQUALITY or any(sign in text for sign in OPERATORS):
            return False
        return not self.has_choices or text in CHOICES[self.key] or text not in LABELS

    def holds(self, run: Run, now: float) -> bool:
        bounds = rate_bounds(run, self.key)
        value = bounds[self.sign.startswith("<")] if bounds else value_of(run, self.key, now)
        if (bounds or value is None or self._is_name) and self._in_name(run):
            return True
        if value is None:
            return False
        if self._half_typed:
            return True
        if bounds and self.sign == "!=":
            return all(one is not None and not bounds[0] <= one <= bounds[1] for one in self._numbers)
        if self.sign in _EQUALITY:
            return self._equals(value) != (self.sign == "!=")
        number = self._numbers[0]
        return number is not None and _is_number(value) and OPERATORS[self.sign](value, number)

    def problem(self, runs: Sequence[Run]) -> QueryProblem | None:
        if syntax := self._syntax_problem():
            return QueryProblem("syntax", f"'{self.key}{self.sign}{'|'.join(self.wanted)}' {syntax}")
        if self.key in ("tag", "tags") and self.sign in _EQUALITY:
            tags = {tag.lower() for run in runs for tag in run.tags}
            unused = (
                tag
                for tag, matches in zip(self.wanted, self._matchers, strict=True)
                if not any(map(matches, tags))
            )
            return next(
                (
                    QueryProblem("tag", f"no run has the tag '{tag}'{_did_you_mean(tag, tags)}")
                    for tag in unused
                ),
                None,
            )
        if not is_known(self.key, runs):
            # Names may hold the key with other values, as in `rho=0.7`.
            in_name = re.compile(_KEY_START + re.escape(f"{self.key}="), re.IGNORECASE).search
            is_named = self.sign == "=" and any(in_name(run.name) for run in runs)
            return None if is_named else QueryProblem("key", unknown_key(self.key, runs))
        if self._is_name and any(map(self._in_name, runs)):
            return None
        message = self._type_problem(runs)
        return QueryProblem("key", f"'{self.key}' {message}") if message else None

    def _type_problem(self, runs: Sequence[Run]) -> str:
        """No value equals `1,2`, so `seed!=1,2` would pick every run."""

        def all_values(test: Callable[[Param], bool]) -> bool:
            values = (value for run in runs if (value := value_of(run, self.key, 0)) is not None)
            first = next(values, None)
            return first is not None and test(first) and all(map(test, values))

        if self.sign not in _EQUALITY:
            return "is not a number, so it takes only = and !=" * all_values(lambda one: not _is_number(one))
        for text in (text.lower() for text in self.wanted if not _is_glob(text)):
            if _number(text) is None and text != "nan" and all_values(_is_number):
                return f"is a number, and '{text}' is not; write a|b for either, and a run's name in quotes"
            if text not in ("true", "false") and all_values(lambda one: isinstance(one, bool)):
                return f"is true or false, and never '{text}'"
        return ""

    def _syntax_problem(self) -> str:
        if self.sign == "=" and self.wanted[0].startswith(("<", ">")):
            return f"has ={self.wanted[0][0]}, which is no sign; write {self.wanted[0][0]}="
        if self.key in DURATIONS and self.sign in _EQUALITY:
            return f"needs < or >, as in {self.key}<2d"
        if self.key in DURATIONS:
            return "needs a unit: 90m, 6h, 2d" if self._numbers[0] is None else ""
        if self.sign not in _EQUALITY:
            return "needs a number" if _number(self.wanted[0]) is None else ""
        if self._half_typed:
            return "needs a value"
        for matches in self._matchers if self.has_choices else ():
            if not any(map(matches, CHOICES[self.key])):
                return f"names no {self.key}; there are {', '.join(CHOICES[self.key])}"
        return ""

    def _equals(self, value: Param) -> bool:
        """Of a list, such as the tags, one item is enough."""
        if isinstance(value, list):
            return any(map(self._equals, value))
        if _is_number(value) and value in self._numbers:
            return True
        text = (value if isinstance(value, str) else format_param(value)).lower()
        return any(matches(text) for matches in self._matchers)

    def _in_name(self, run: Run) -> bool:
        """Sweeps name their runs `rho=0.7,r=16`, and for some settings that is the only record."""
        if self.sign != "=" or self.key in FIELDS or "=" not in run.name:
            return False
        return bool(self._name_pattern.search(run.name))

    @cached_property
    def _name_pattern(self) -> re.Pattern[str]:
        """The whole key and a whole value: `r=8` is in none of `lr=8`, `lora_r=8` and `r=8e-5`."""
        values = (
            re.escape(text) + (_TEXT_END if _number(text) is None else _NUMBER_END) for text in self.wanted
        )
        return re.compile(f"{_KEY_START}{re.escape(self.key)}=(?:{'|'.join(values)})", re.IGNORECASE)

    @cached_property
    def _is_name(self) -> bool:
        """Whether it reads as a run's name with several settings, such as `lr=8e-5,r=16`."""
        return "=" in self.wanted[0]

    @cached_property
    def _half_typed(self) -> bool:
        """Such a condition holds for every run with the key, so that the list does not empty between keys."""
        if self.key in DURATIONS:
            return self._numbers[0] is None
        return self.wanted == ("",) or (self.sign not in _EQUALITY and self.wanted[0] in ("-", "+", "."))

    @cached_property
    def _numbers(self) -> tuple[float | None, ...]:
        if self.key in DURATIONS:
            return tuple(map(_seconds, self.wanted))
        return tuple(_number(_HALF_TYPED.sub("", text)) for text in self.wanted)

    @cached_property
    def _matchers(self) -> tuple[Callable[[str], object], ...]:
        return tuple(_matcher(text.lower()) for text in self.wanted)


class Term(NamedTuple):
    alternatives: tuple[Word | Condition, ...]
    negated: bool

    @property
    def names_hidden(self) -> bool:
        return not self.negated and Word("hidden") in self.alternatives

    @property
    def uses_time(self) -> bool:
        return any(isinstance(test, Condition) and test.key == "age" for test in self.alternatives)

    def among(self, runs: Sequence[Run]) -> Term:
        return self._replace(alternatives=tuple(test.among(runs) for test in self.alternatives))

    def narrow(self, runs: list[Run], now: float) -> list[Run]:
        """One pass for each alternative, as this runs at every key on thousands of runs."""
        rest = runs
        for test in self.alternatives:
            rest = [run for run in rest if not test.holds(run, now)]
        if self.negated:
            return rest
        unmatched = set(rest)
        return [run for run in runs if run not in unmatched]


def parse_terms(text: str) -> Iterator[Term]:
    for term in _TERM.findall(_SPACED.sub(lambda found: found[1] or found[2], text)):
        tests: list[Word | Condition] = []
        for part in _ALTERNATIVE.findall(term.removeprefix("!")):
            test, last = _test(part), tests[-1] if tests else None
            # In `seed=1|2`, the 2 is another seed. In `seed=1|failed`, the status is not.
            is_value = isinstance(test, Word) and (test.never_label or test.text not in LABELS)
            if isinstance(last, Condition) and last.takes(part) and (is_value or last.has_choices):
                tests[-1] = Condition(last.key, last.sign, (*last.wanted, _unquoted(part)))
            else:
                tests.append(test)
        # An empty word holds for all runs and is a problem, so `! failed` cannot pass for `failed`.
        yield Term(tuple(tests), term.startswith("!")) if tests else Term((Word(""),), negated=False)


def _test(text: str) -> Word | Condition:
    if condition := _CONDITION.fullmatch(text):
        return Condition(_unquoted(condition[1]), condition[2], (_unquoted(condition[3]),))
    if tag := _TAG.fullmatch(text):
        return Condition("tag", "=", (name,)) if (name := _unquoted(tag[1])) else Word("")
    return Word(_unquoted(text).lower(), never_label='"' in text)


def _unquoted(text: str) -> str:
    return text.replace('"', "")


def _is_glob(text: str) -> bool:
    return any(mark in text for mark in "*?[")


def _matcher(pattern: str) -> Callable[[str], object]:
    """Whether a whole text is the pattern itself, or matches it as a glob."""
    if not _is_glob(pattern):
        return pattern.__eq__
    glob = re.compile(fnmatch.translate(pattern))
    return lambda text: text == pattern or glob.match(text)


def _is_number(value: Param) -> TypeGuard[float]:
    return type(value) in (int, float)


def _number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if number == number else None


def _seconds(text: str) -> float | None:
    if not text or _SPAN.sub("", text):
        return None
    return sum(float(amount) * _SECONDS[unit] for amount, unit in _SPAN.findall(text))


def _did_you_mean(word: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    return "".join(f"; did you mean {near}?" for near in get_close_matches(word, sorted(known), 1, _ALIKE))
