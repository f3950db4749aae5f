"""The language of `/` and `--where`: words and conditions, all of which must hold."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from tsmon.model.run import Run
from tsmon.present.query.results import Matches, QueryProblem
from tsmon.text import printable

if TYPE_CHECKING:
    from tsmon.present.query.terms import Term

__all__ = ["Matches", "Query", "QueryProblem", "matching_names", "parse_query"]


class Query(NamedTuple):
    terms: tuple[Term, ...] = ()

    def among(self, runs: Sequence[Run]) -> Query:
        """With the meaning of each word settled by all the runs, for `matches` to be asked of one."""
        return Query(tuple(term.among(runs) for term in self.terms))

    def matches(self, run: Run, now: float) -> bool:
        return all(term.narrow([run], now) for term in self.terms)

    def select(self, runs: Iterable[Run], now: float, with_hidden: bool = False) -> Matches:
        """In their order. Hidden runs are left out, unless asked for here or by the word `hidden`."""
        matching = list(runs)
        for term in self.among(matching).terms:
            matching = term.narrow(matching, now)
        with_hidden = with_hidden or self.names_hidden
        shown = tuple([run for run in matching if with_hidden or not run.hidden])
        return Matches(shown, len(matching) - len(shown))

    def problems(self, runs: Sequence[Run]) -> list[QueryProblem]:
        """What cannot be understood, given the names, tags, parameters and metrics of all the runs."""
        found = (test.problem(runs) for term in self.terms for test in term.alternatives)
        return list(dict.fromkeys(problem for problem in found if problem))

    @property
    def names_hidden(self) -> bool:
        return any(term.names_hidden for term in self.terms)

    @property
    def uses_time(self) -> bool:
        """Whether the answer can change while no run does."""
        return any(term.uses_time for term in self.terms)


@lru_cache(maxsize=64)
def parse_query(*texts: str) -> Query:
    """Never fails: a half-typed term matches what it can, and `Query.problems` says what it lacks."""
    if not any(texts):
        return Query()
    from tsmon.present.query.terms import parse_terms  # the first frame does without

    return Query(tuple(term for text in texts for term in parse_terms(text)))


def matching_names(names: Iterable[str], query: str) -> list[str]:
    """For lists of metrics and parameters, which are filtered by plain words."""
    words = query.lower().split()
    return [name for name in names if all(word in printable(name).lower() for word in words)]
