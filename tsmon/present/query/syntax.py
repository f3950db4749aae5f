"""From the text of a query to its terms."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tsmon.present.query.keys import LABELS
from tsmon.present.query.terms import OPERATORS, Condition, Term, Word

_SIGN = "|".join(OPERATORS)
_QUOTED = r'"[^"]*"?'  # the closing quote may be yet to come
_SPACED = re.compile(rf"({_QUOTED})|\s*({_SIGN}|\|)\s*")
_TERM = re.compile(rf'(?:{_QUOTED}|[^\s"])+')
_ALTERNATIVE = re.compile(rf'(?:{_QUOTED}|[^|"])+')
_CONDITION = re.compile(rf'((?:"[^"]*"|[^"])+?)({_SIGN})(.*)', re.DOTALL)
_TAG = re.compile(r"(?:#|tag:)(.*)", re.DOTALL)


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
