"""The scores of runs, taken together by group."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tsmon.analysis.comparison.result import Group, RankedRun
from tsmon.analysis.comparison.sweep.setup import Setup
from tsmon.analysis.statistics import mean, sd
from tsmon.model.run import Run

# An error that says nothing of the configuration: the node failed, or a file is damaged.
_MISFORTUNES = ("died", "unreadable")


def is_sick(run: Run | RankedRun) -> bool:
    """Whether its training went wrong: it has an error other than having been killed, or is not learning."""
    return any(
        finding.kind == "not_learning" or (finding.severity == "error" and finding.kind not in _MISFORTUNES)
        for finding in run.findings
    )


def best_first(entries: Sequence[RankedRun], sign: int) -> list[RankedRun]:
    return sorted(entries, key=lambda entry: math.inf if entry.score is None else entry.score * sign)


def make_groups(
    setup: Setup, group_by: Sequence[str] | None, entries: Sequence[RankedRun], sign: int, by_best: bool
) -> list[Group]:
    """The best first. `entries` are in the setup's order."""
    known: dict[str, tuple[list[RankedRun], Group]] = setup.memo.setdefault(("groups", sign, by_best), {})
    groups = []
    for name, indices in setup.grouping(group_by).items():
        members = [entries[index] for index in indices]
        if name not in known or known[name][0] != members:
            known[name] = members, _group(name, best_first(members, sign), by_best)
        groups.append(known[name][1])
    return sorted(groups, key=lambda group: math.inf if group.mean is None else group.mean * sign)


def _group(name: str, members: Sequence[RankedRun], by_best: bool) -> Group:
    scores = tuple(entry.score for entry in counted(members, by_best) if entry.score is not None)
    sick = sum(entry.score is None or is_sick(entry) for entry in members)
    return Group(name, tuple(members), scores, mean(scores) if scores else None, sd(scores), sick)


def counted(members: Sequence[RankedRun], by_best: bool) -> Sequence[RankedRun]:
    """Those whose scores stand for their configuration.

    A run that was killed early would drag the mean down by no fault of the configuration. It counts only
    if it was sick, or had passed the step at which its repeats had their best.
    """
    whole = [entry for entry in members if entry.cut_short is None]
    if len(whole) in (0, len(members)):
        return members
    peaks = sorted(entry.best_step for entry in whole if entry.best_step is not None)
    enough = peaks[len(peaks) // 2] if by_best and peaks else math.inf
    return [one for one in members if one.cut_short is None or one.cut_short >= enough or is_sick(one)]
