"""What a reader should know before trusting a verdict."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tsmon.analysis.best import has_false_zero, invalid_from
from tsmon.analysis.comparison.axes import point_label, position, shared_axes
from tsmon.analysis.comparison.groups import is_sick
from tsmon.analysis.comparison.result import Group, RankedRun
from tsmon.analysis.comparison.scores import NEARLY_ALL, Rules, value_at
from tsmon.analysis.metrics import is_loss, reward_metric
from tsmon.model.params import Param
from tsmon.model.run import Axis, Run
from tsmon.text import figure, listing

_MOST_NAMED = 3
_CLEARLY = 0.01  # of the score


def unequal_budget(sides: Sequence[tuple[str, Group]], runs: Mapping[str, Run], rules: Rules) -> str:
    """A clause for the verdict, if those that it names were not trained equally long; else empty."""
    members = [[runs[entry.path] for entry in group.runs] for _, group in sides]
    flat = [run for its in members for run in its]
    # With other batch sizes, equal epochs take unequal steps, and neither is plainly the larger budget.
    axes: list[Axis] = [rules.axis]
    if rules.axis == "step" and "epoch" in shared_axes(flat):
        axes.append("epoch")
    spent = [[max(_spent(run, axis, rules) for run in its) for its in members] for axis in axes]
    if any(min(amounts) >= NEARLY_ALL * max(amounts) for amounts in spent):
        return ""
    least, most = (spent[0].index(pick(spent[0])) for pick in (min, max))
    short, long = (point_label(rules.axis, spent[0][index]) for index in (least, most))
    return f"unequal budgets: {sides[most][0]} ran to {long}, {sides[least][0]} to {short}"


def _spent(run: Run, axis: Axis, rules: Rules) -> float:
    step = max(run.step or 0, run.metrics[rules.metric].steps[-1])
    if run.stop_reason == "early_stopping" and run.max_steps:
        step = run.max_steps  # it was allowed as much as the others
    if rules.training and position(run, rules.axis, step) >= rules.common:
        return rules.common if axis == rules.axis else position(run, axis, rules.common)
    return position(run, axis, step)


def warnings_about(
    ranking: Sequence[RankedRun],
    leaders: Sequence[RankedRun],
    runs: Mapping[str, Run],
    params: Mapping[str, Mapping[str, Param]],
    rules: Rules,
) -> tuple[str, ...]:
    """`leaders` are the first run, or the runs of the first group. `params` are those that differ."""
    warnings, ranked = [], list(runs.values())
    batches = {size for size in params.get("effective_batch_size", {}).values() if isinstance(size, int)}
    if rules.axis == "step" and len(batches) > 1:
        fairer = [other for other in ("tokens", "epoch") if other in shared_axes(ranked)]
        warnings.append(
            f"effective batch sizes differ ({min(batches)} to {max(batches)}), so steps are unequal"
            + (f"; compare by {fairer[0]}" if fairer else "")
        )
    if is_loss(rules.metric) and (reward := reward_metric(ranked[0].metrics)):
        warnings.append(f"the loss of reinforcement learning says nothing of its progress; rank by {reward}")
    zeroed = [one for one in ranking if one.findings and has_false_zero(runs[one.path], rules.metric)]
    for entry in zeroed[:_MOST_NAMED]:
        step = invalid_from(runs[entry.path], rules.metric)
        warnings.append(f"{entry.label}: its loss of 0 after step {step} is a fault, and does not count")
    if zeroed[_MOST_NAMED:]:
        warnings.append(f"nor does that of {listing(entry.label for entry in zeroed[_MOST_NAMED:])}")
    scored = [one for one in leaders if one.score is not None]
    for entry in [one for one in scored if is_sick(one) and one not in zeroed][:_MOST_NAMED]:
        place = "comes first" if len(leaders) == 1 else "is in the first group"
        finding = entry.findings[0]
        kind = "an error" if finding.severity == "error" else "a warning"
        warnings.append(f"{entry.label} {place} but has {kind}: {finding.message}")
    return (*warnings, *_died_ahead(ranking, leaders, runs, rules), *_peaked_earlier(ranking, rules))


def _died_ahead(
    ranking: Sequence[RankedRun], leaders: Sequence[RankedRun], runs: Mapping[str, Run], rules: Rules
) -> list[str]:
    """A run that was killed while it was ahead has not lost."""
    first, found = runs[leaders[0].path], []
    for entry in ranking:
        if entry.cut_short is None or entry in leaders or is_sick(entry):
            continue
        run = runs[entry.path]
        point = position(run, rules.axis, run.metrics[rules.metric].steps[-1])
        own, other = value_at(run, rules, point), value_at(first, rules, point)
        if own is not None and other is not None and own * rules.sign < other * rules.sign:
            found.append(
                f"{entry.label} was ahead of {leaders[0].label} when it was cut short:"
                f" {figure(own)} against {figure(other)} at {point_label(rules.axis, point)}"
            )
            if len(found) == _MOST_NAMED:
                break
    return found


def _peaked_earlier(ranking: Sequence[RankedRun], rules: Rules) -> list[str]:
    """While runs train, their latest values are compared. That passes over one that has since overfitted."""
    first = ranking[0]
    if rules.by_level or not rules.training or first.best is None:
        return []
    limit = first.best * rules.sign - _CLEARLY * abs(first.best)
    for entry in ranking:
        better = entry.best is not None and entry.best * rules.sign < limit
        if better and (entry.best_step or 0) < (entry.common_step or 0):
            return [
                f"{entry.label} has been better than {first.label} so far:"
                f" {figure(entry.best or 0)} at step {entry.best_step}, against {figure(first.best)}"
            ]
    return []
