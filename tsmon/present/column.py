"""What a column of the run table is, and what its cells may depend on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from tsmon.analysis.metrics import lead_metric
from tsmon.charts.spec import Line
from tsmon.model.params import Param
from tsmon.model.run import Goal, Run, per_run
from tsmon.present.capabilities import Capabilities

_ALL_MEASURED = 200  # runs
_FIRST, _SPREAD = 50, 25  # the runs that are measured of more
_lead_metric = per_run(lead_metric)


def sample_of(runs: Sequence[Run]) -> Sequence[Run]:
    """Enough runs to size columns by: all, or of very many, the first and an even spread of the rest."""
    return runs if len(runs) <= _ALL_MEASURED else [*runs[:_FIRST], *runs[_FIRST :: len(runs) // _SPREAD]]


class Table:
    """What a cell depends on besides its own run."""

    def __init__(
        self,
        runs: Sequence[Run],
        now: float,
        metric: str | None = None,
        goal: Goal = "min",
        capabilities: Capabilities = Capabilities(),  # noqa: B008
        own_leads: bool = False,
    ) -> None:
        self.runs = runs
        self.now = now
        self.metric = metric  # of the value column; None gives each run's own lead metric
        self.goal = goal
        self.own_leads = own_leads  # a run with another lead metric shows that, as an RL run its reward
        self.capabilities = capabilities
        self._widest: dict[Callable[[Run], int], int] = {}

    def widest(self, measure: Callable[[Run], int]) -> int:
        if measure not in self._widest:
            self._widest[measure] = max(map(measure, sample_of(self.runs)), default=0)
        return self._widest[measure]

    def metric_of(self, run: Run) -> str:
        lead = _lead_metric(run) if self.own_leads or self.metric is None else None
        return lead or self.metric or ""

    @cached_property
    def noted(self) -> list[Run]:
        return [run for run in self.runs if run.tags or run.note or run.hidden]

    @cached_property
    def best_metric(self) -> str | None:
        """The metric that most runs' best is of. The title names it, and the cells any other."""
        metrics = Counter(run.best.metric for run in self.runs if run.best)
        return max(metrics, key=metrics.__getitem__, default=None)


class Column(NamedTuple):
    """A width of None asks for a title or a cell as plain output has it, with no limit and no graphics."""

    name: str  # also names its sort order, which saved views store
    title: Callable[[Table, int | None], str]
    cell: Callable[[Table, Run, int | None], Line]
    # The widths worth having, by rank. The monitor grants the lowest ranks of all columns first.
    widths: Callable[[Table], Mapping[int, int]]
    sort_key: Callable[[Table, Run], Any] | None = None  # a run with the key None goes last
    filter_name: str | None = None  # the key of `value` in queries, `ls --sort` and `ls --fields`
    value: Callable[[Run, float], Param] = lambda _run, _now: None
    right: bool = False
    in_ls: bool = True
