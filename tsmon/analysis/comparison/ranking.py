"""Ranks runs on one metric."""

from __future__ import annotations

from collections.abc import Sequence

from tsmon.analysis.best import goal_for
from tsmon.analysis.comparison.caveats import warnings_about
from tsmon.analysis.comparison.comparability import why_incomparable
from tsmon.analysis.comparison.eligibility import Field, eligible
from tsmon.analysis.comparison.groups import best_first, make_groups
from tsmon.analysis.comparison.memo import PerRun
from tsmon.analysis.comparison.outlook import hopeless, with_outlook
from tsmon.analysis.comparison.result import Comparison, Excluded, Outcome, RankedRun
from tsmon.analysis.comparison.scores import Rules, ranked_run
from tsmon.analysis.comparison.sweep.repeats import Draw
from tsmon.analysis.comparison.sweep.setup import Setup, setup_of
from tsmon.analysis.comparison.verdict import Contest, entrants, judge, none_is_learning
from tsmon.analysis.defaults import default_metric
from tsmon.analysis.level import is_batch_metric
from tsmon.model.run import Axis, Goal, Run


def compare(
    runs: Sequence[Run],
    metric: str | None = None,
    goal: Goal | None = None,
    axis: Axis = "step",
    group_by: Sequence[str] | None = None,
) -> Comparison:
    """`group_by` holds keys of parameters. With None, repeats are grouped; with no keys, nothing is."""
    metric = metric or default_metric(runs)
    goal = goal or goal_for(metric, runs)
    field = eligible(runs, metric, axis)
    of_all = setup_of(runs)
    setup = setup_of(field.runs) if field.reasons else of_all
    labels, shared_name = of_all.labels
    params, equal_params = (setup if len(field.runs) > 1 else of_all).params
    by_level = is_batch_metric(metric)
    unranked = Comparison(
        metric=metric,
        goal=goal,
        ranked_by="level" if by_level else "common" if field.training or not field.runs else "best",
        axis=axis,
        common=field.common,
        training=field.training,
        ranking=(),
        groups=(),
        excluded=tuple(
            Excluded(run.name, run.path, field.reasons[run], labels[run.path])
            for run in runs
            if run in field.reasons
        ),
        params=params,
        equal_params=equal_params,
        shared_name=shared_name,
        outcome=Outcome("incomparable"),
        verdict=f"no run can be ranked on {metric}",
        warnings=(),
    )
    if field.common is None:
        return unranked
    furthest = field.common if field.training else field.furthest
    rules = Rules(metric, goal, axis, by_level, field.training, field.common, furthest)
    return _ranked(unranked, field, setup, of_all, rules, group_by)


def _entries(run: Run, of_all: Setup, rules: Rules) -> tuple[RankedRun, RankedRun]:
    return with_outlook(run, ranked_run(run, of_all.labels[0][run.path], rules), rules)


_entries_of = PerRun(_entries)


def _ranked(
    result: Comparison,
    field: Field,
    setup: Setup,
    of_all: Setup,
    rules: Rules,
    group_by: Sequence[str] | None,
) -> Comparison:
    runs = field.runs
    unlike = why_incomparable(runs, rules.metric)
    # Always by repeats, so that the advice does not change with how the ranking is shown.
    advise = rules.training and not unlike
    lost = hopeless(runs, setup.grouping(None), rules.metric, rules.goal) if advise else ()
    entries = [both[index in lost] for index, both in enumerate(_entries_of(runs, of_all, rules))]
    ranking = best_first(entries, rules.sign)
    if (first := ranking[0]).outlook and first.outlook.behind:  # it leads now, though another peaked higher
        ranking[0] = entries[entries.index(first)] = first._replace(
            outlook=first.outlook._replace(behind=False)
        )
    groups = make_groups(setup, group_by, entries, rules.sign, rules.by_best)
    result = result._replace(ranking=tuple(ranking), groups=tuple(groups))
    by_path = {run.path: run for run in runs}
    if none_is_learning(ranking):
        outcome = Outcome("too_close")
        verdict = f"no winner on {rules.metric}: none of these runs is learning"
    elif unlike:
        return result._replace(verdict=unlike)
    else:
        is_open = rules.training or any(run.state == "running" for run in field.reasons)
        draws = dict(zip(by_path, setup.draws, strict=True))
        unit = "run" if group_by else _unit(setup.draws)
        contest = Contest(entrants(ranking, groups, rules.sign), by_path, draws, rules, unit, is_open)
        outcome, verdict = judge(contest)
    leaders = groups[0].runs if groups else ranking[:1]
    warnings = warnings_about(ranking, leaders, by_path, result.params, rules)
    return result._replace(outcome=outcome, verdict=verdict, warnings=warnings)


def _unit(draws: Sequence[Draw]) -> str:
    """What to call the repeats."""
    if len({draw.fold for draw in draws}) == 1:
        return "seed"
    return "fold" if len({draw.seed for draw in draws}) == 1 else "run"
