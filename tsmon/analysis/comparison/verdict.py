"""Who wins, if anyone does, and the sentence that says so."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tsmon.analysis.comparison.axes import point_label
from tsmon.analysis.comparison.caveats import unequal_budget
from tsmon.analysis.comparison.result import Comparison, Group, Outcome, RankedRun
from tsmon.analysis.comparison.scores import Rules, score_noise
from tsmon.analysis.comparison.significance import Sample, beats, is_close, noise_margin
from tsmon.model.run import Run
from tsmon.text import count, figure

_MOST_TESTED = 60  # rivals. Those further down a longer ranking are taken as beaten
_NAMED = 3
_WIDE_GAP = 0.1  # of the score; calling this much close needs a reason


class Entrant(NamedTuple):
    """A group, or a run on its own."""

    name: str
    label: str
    group: Group


class Contest(NamedTuple):
    entrants: Sequence[Entrant]  # the best first; of a long ranking, only the head
    runs: Mapping[str, Run]  # by path
    rules: Rules
    unit: str  # what a group's runs are called: "seed", or "run" when they are no repeats
    open: bool  # more results are to come


def entrants(ranking: Sequence[RankedRun], groups: Sequence[Group]) -> list[Entrant]:
    if groups:
        return [Entrant(group.name, group.name, group) for group in groups[: _MOST_TESTED + 1]]
    return [
        Entrant(one.name, one.label, Group(one.name, (one,), _alone(one.score), one.score, None, 0))
        for one in ranking[: _MOST_TESTED + 1]
    ]


def _alone(score: float | None) -> tuple[float, ...]:
    return () if score is None else (score,)


def judge(contest: Contest) -> tuple[Outcome, str]:
    rules, scored = contest.rules, [one for one in contest.entrants if one.group.scores]
    if not scored:
        return Outcome("incomparable"), f"no run has a usable {rules.metric}"
    leader, basis = scored[0], _basis(rules)
    if len(contest.entrants) == 1:
        if len(leader.group.runs) == 1:
            return Outcome(
                "incomparable"
            ), f"only {leader.label} can be ranked {basis}: {_figures(scored)[0]}"
        repeats = count(len(leader.group.runs), contest.unit)
        return Outcome("too_close"), f"{repeats} of one configuration, {basis}: {_figures(scored)[0]}"

    sample = _sampler(contest)
    first = sample(leader)
    unbeaten = [(one, its) for one in scored[1:] if not beats(first, its := sample(one))]
    if not unbeaten:
        pair = scored[:2]
        figures = " against ".join(_figures(pair)) + ", and no other has a usable value" * (len(pair) == 1)
        verb = "leads" if contest.open else "wins"
        message = f"{leader.label} {verb} {basis}: {figures}, {_evidence(pair, contest.unit)}"
        return Outcome("leads" if contest.open else "wins", leader.name), message + _budget(pair, contest)

    close = [leader, *([one for one, its in unbeaten if is_close(first, its)] or [unbeaten[0][0]])]
    named = close[:_NAMED]
    names = _series([one.label for one in named] + [f"{len(close) - _NAMED} more"] * (len(close) > _NAMED))
    if len(close) > _MOST_TESTED:
        names = _series([*(one.label for one in named), "many more"])
    message = f"too close to call between {names} {basis}: {_series(_figures(named))}"
    message += f", {_evidence(named, contest.unit)}"
    message += _why_close(first, sample(named[-1]))
    if erratic := len(unbeaten) + 1 - len(close):
        verbs = "trails but varies" if erratic == 1 else "trail but vary"
        message += f"; {erratic} more {verbs} too much to rule out"
    outcome = Outcome("too_close", contenders=tuple(one.name for one in close))
    return outcome, message + _budget(named, contest)


def _why_close(leader: Sample, rival: Sample) -> str:
    (best, *repeats), (other, *more) = leader.scores, rival.scores
    if repeats or more or other - best <= _WIDE_GAP * abs(best):
        return ""
    return f"; their curves are so noisy that a gap of {figure(noise_margin(leader, rival), 2)} could be luck"


def _sampler(contest: Contest) -> Callable[[Entrant], Sample]:
    def sample(entrant: Entrant) -> Sample:
        group, rules = entrant.group, contest.rules
        noise = score_noise(contest.runs[group.runs[0].path], group.scores[0], rules)
        return Sample([score * rules.sign for score in group.scores], noise)

    return sample


def none_is_learning(ranking: Sequence[RankedRun]) -> bool:
    kinds = [{finding.kind for finding in one.findings} for one in ranking if one.score is not None]
    return len(kinds) > 1 and all("not_learning" in its for its in kinds)


def _basis(rules: Rules) -> str:
    if rules.training:
        return f"on {rules.metric} at {point_label(rules.axis, rules.common)}"
    return f"on {'final' if rules.by_level else 'best'} {rules.metric}"


def _evidence(shown: Sequence[Entrant], unit: str) -> str:
    sizes = [len(one.group.scores) for one in shown]
    each = " each" * (len(sizes) > 1)
    if len(set(sizes)) > 1:
        return f"{_series(list(map(str, sizes)))} {unit}s"
    return f"one seed{each}" if sizes[0] == 1 else f"{count(sizes[0], unit)}{each}"


def _budget(shown: Sequence[Entrant], contest: Contest) -> str:
    sides = [(one.label, one.group) for one in shown]
    found = unequal_budget(sides, contest.runs, contest.rules)
    return f"; {found}" if found else ""


def _series(items: Sequence[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else items[0]


def _figures(shown: Sequence[Entrant]) -> list[str]:
    """Single scores get the digits that it takes to tell them apart."""
    values = {one.group.mean or 0.0 for one in shown}
    digits = next((n for n in range(4, 8) if len({figure(value, n) for value in values}) == len(values)), 4)
    return [
        figure(one.group.mean or 0.0, digits) if one.group.sd is None else mean_and_sd(one.group)
        for one in shown
    ]


def mean_and_sd(group: Group) -> str:
    """`1.051 ± 0.006`; the mean alone for one score, and `-` for none."""
    return "-" if group.mean is None else plus_minus(group.mean, group.sd)


def plus_minus(mean: float, sd: float | None) -> str:
    """Both to the same decimal place, which is the sd's second digit at most."""
    if sd is None:
        return figure(mean)
    if not (sd and 1e-2 <= abs(mean) < 1e4 and 1e-5 <= sd < 1e4):
        return f"{figure(mean)} ± {figure(sd, 2)}"
    first = -math.floor(math.log10(sd))
    places = max(min(3 - math.floor(math.log10(abs(mean))), first + 1), first, 0)
    return f"{mean:.{places}f} ± {sd:.{places}f}"


def score_title(comparison: Comparison) -> str:
    """The heading of a column of scores."""
    point = f"at {point_label(comparison.axis, comparison.common or 0)}"
    if comparison.ranked_by == "level":
        return f"level {point}" if comparison.training else "final level"
    return point if comparison.training else "best"


def difference(value: float | None, baseline: float | None) -> str:
    """How far a value lies from the baseline's: `+5.2%`, `x23` or `-0.03`; empty if unknown."""
    if value is None or baseline is None or not math.isfinite(value - baseline):
        return ""
    if value == baseline:
        return "="
    if baseline <= 0 or value < 0:  # a share of zero or of a negative figure would mislead
        return f"{'+' if value > baseline else ''}{figure(value - baseline, 3)}"
    ratio = value / baseline
    if ratio >= 10:
        return f"x{figure(ratio, 2)}"
    return f"{ratio - 1:+.1%}" if abs(ratio - 1) >= 0.001 else f"{ratio - 1:+.3%}"
