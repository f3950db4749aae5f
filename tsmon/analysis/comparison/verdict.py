"""Who wins, if anyone does, and the sentence that says so."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tsmon.analysis.comparison.axes import point_label
from tsmon.analysis.comparison.caveats import unequal_budget
from tsmon.analysis.comparison.groups import counted
from tsmon.analysis.comparison.result import Comparison, Group, Outcome, RankedRun
from tsmon.analysis.comparison.scores import Rules, score_noise
from tsmon.analysis.comparison.significance import (
    Scores,
    beats,
    beats_unpaired,
    is_close,
    noise_margin,
    on_same_folds,
    paired_gaps,
)
from tsmon.analysis.comparison.sweep.repeats import Draw
from tsmon.analysis.metrics import is_loss
from tsmon.analysis.statistics import mean, sd
from tsmon.model.run import Run
from tsmon.text import count, figure

_MOST_TESTED = 60  # rivals; and beyond them, those that have a run as good as one of the leader's
_NAMED = 3
_WIDE_GAP = 0.1  # of the score; calling this much close needs a reason


class Entrant(NamedTuple):
    """A group, or a run on its own."""

    name: str
    label: str
    group: Group


class Contest(NamedTuple):
    entrants: Sequence[Entrant]  # the best first; of a long ranking, only those that could win
    runs: Mapping[str, Run]  # by path
    draws: Mapping[str, Draw]  # by path
    rules: Rules
    unit: str  # what a group's runs are called: "seed", "fold", or "run" when they are neither
    open: bool  # more results are to come


def entrants(ranking: Sequence[RankedRun], groups: Sequence[Group], sign: int) -> list[Entrant]:
    if groups:
        worst = max((score * sign for score in groups[0].scores), default=-math.inf)
        far = [one for one in groups[_MOST_TESTED + 1 :] if one.scores and one.scores[0] * sign <= worst]
        return [Entrant(one.name, one.name, one) for one in (*groups[: _MOST_TESTED + 1], *far)]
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
        message += _in_pairs(first, sample(pair[-1]))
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


def _in_pairs(leader: Scores, rival: Scores) -> str:
    """A clause for a win that the means and their scatter alone would not show."""
    gaps = paired_gaps(leader, rival)
    if len(gaps) < 2 or not mean(gaps) or beats_unpaired(leader, rival):
        return ""
    return f"; better by {plus_minus(mean(gaps), sd(gaps))} in {count(len(gaps), 'pair')}"


def _why_close(leader: Scores, rival: Scores) -> str:
    both = on_same_folds(leader, rival)
    if both != (leader, rival):
        return "; only the folds that both have count" if both else "; they were evaluated on different folds"
    (best, *repeats), (other, *more) = leader.values, rival.values
    if repeats or more or other - best <= _WIDE_GAP * abs(best):
        return ""
    return f"; their curves are so noisy that a gap of {figure(noise_margin(leader, rival), 2)} could be luck"


def _sampler(contest: Contest) -> Callable[[Entrant], Scores]:
    rules, groups = contest.rules, [one.group for one in contest.entrants]
    # What another seed does to a configuration with repeats, it may do to one without.
    scatters = sorted(group.sd for group in groups if group.sd is not None and not group.sick)
    seed_noise = scatters[(len(scatters) - 1) // 2] if scatters else 0.0

    def sample(entrant: Entrant) -> Scores:
        group = entrant.group
        paths = [one.path for one in counted(group.runs, rules.by_best) if one.score is not None]
        noise = max(score_noise(contest.runs[paths[0]], group.scores[0], rules), seed_noise)
        draws = [contest.draws[path] for path in paths]
        return Scores([score * rules.sign for score in group.scores], draws, noise, not is_loss(rules.metric))

    return sample


def none_is_learning(ranking: Sequence[RankedRun]) -> bool:
    scored = [entry for entry in ranking if entry.score is not None]
    return len(scored) > 1 and all(any(f.kind == "not_learning" for f in one.findings) for one in scored)


def _basis(rules: Rules) -> str:
    if rules.training:
        return f"on {rules.metric} at {point_label(rules.axis, rules.common)}"
    return f"on {'final' if rules.by_level else 'best'} {rules.metric}"


def _evidence(shown: Sequence[Entrant], unit: str) -> str:
    sizes = [len(one.group.scores) for one in shown]
    each = " each" * (len(sizes) > 1)
    if len(set(sizes)) > 1:
        return f"{_series(list(map(str, sizes)))} {unit}s"
    if sizes[0] > 1:
        return count(sizes[0], unit) + each
    return f"one {'fold' if unit == 'fold' else 'seed'}{each}"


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
