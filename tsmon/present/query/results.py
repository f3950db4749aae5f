"""What a query gives: the runs that match, and what it could not understand."""

from __future__ import annotations

from typing import Literal, NamedTuple

from tsmon.model.run import Run


class Matches(NamedTuple):
    runs: tuple[Run, ...]
    hidden: int  # how many more match, and were left out as hidden


class QueryProblem(NamedTuple):
    # A `syntax` problem stays whatever the runs are. A later run may bring the others.
    kind: Literal["syntax", "key", "word", "tag"]
    message: str

    def is_fatal(self, matches: Matches) -> bool:
        """An unused tag is harmless in `!junk`, but a typing error must not pass for "all is well"."""
        if self.kind == "word":
            return not (matches.runs or matches.hidden)
        return self.kind != "tag"
