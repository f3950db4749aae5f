"""What a query can ask about a run: its labels, and its values by key."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from itertools import islice
from typing import get_args

from tsmon.analysis.level import recent_value
from tsmon.analysis.severity import worst_severity
from tsmon.model.job import Cause
from tsmon.model.params import Param
from tsmon.model.run import SEVERITIES, Kind, Run, State, Status
from tsmon.model.series import Series, per_series
from tsmon.present.columns import COLUMNS

LABELS = (*get_args(Status), *SEVERITIES, *get_args(Kind), *get_args(Cause), "nan", "disconnected", "hidden")
DURATIONS = ("age", "eta")  # in seconds, and typed with a unit
# The keys that have only certain values.
CHOICES: dict[str, tuple[str, ...]] = {
    "status": get_args(Status),
    "state": get_args(State),
    "finding": get_args(Kind),
    "cause": get_args(Cause),
}

FIELDS: dict[str, Callable[[Run, float], Param]] = {
    **{column.filter_name: column.value for column in COLUMNS if column.filter_name},
    "path": lambda run, _: run.path,
    "state": lambda run, _: run.state,
    "framework": lambda run, _: run.framework.name,
    "cause": lambda run, _: run.failure.cause if run.failure else None,
    "max_steps": lambda run, _: run.max_steps,
    "epoch": lambda run, _: run.epoch,
    "tag": lambda run, _: list(run.tags),
    "tags": lambda run, _: list(run.tags),
}
_RUNS_FOR_HINTS = 300  # a hint is worked out at every key


def labels_of(run: Run) -> list[str]:
    labels: list[str] = [run.status, run.state]
    for finding in run.findings:
        labels += (finding.kind, finding.severity)
    if "nonfinite" in labels:
        labels.append("nan")
    if run.log_ending:
        labels.append(worst_severity(run) or "")
    if run.failure:
        labels.append(run.failure.cause)
    if not run.reachable:
        labels.append("disconnected")
    if run.hidden:
        labels.append("hidden")
    return labels


def value_of(run: Run, key: str, now: float) -> Param:
    """A field, else a parameter, else a metric as the table shows it. `last.KEY` is its last row.

    So `learning_rate` is the one that was set. A parameter that another overrides has no value,
    except as `params.KEY`.
    """
    if key in FIELDS:
        return FIELDS[key](run, now)
    params, metrics, name = run.params, run.metrics, run.framework.params.short.get(key, key)
    if key in params or name in params:
        key = key if key in params else name
        return None if key in run.overridden else params[key]
    if key in metrics or name in metrics:
        return recent_value(run, key if key in metrics else name)[0]
    where, _, name = key.partition(".")
    if where == "last" and name in metrics:
        return metrics[name].values[-1]
    return params.get(name) if where == "params" else None


def rate_bounds(run: Run, key: str) -> tuple[float, float] | None:
    """What the learning rate can have been set to, where the key asks for it and only its schedule is logged.

    The last row says nothing, as most schedules end near 0. The peak may fall between two rows.
    """
    rate = run.roles.lr
    if rate is None or rate not in (key, run.framework.params.short.get(key)):
        return None
    return None if key in run.params or rate in run.params else _peak_bounds(run.metrics[rate])


@per_series
def _peak_bounds(series: Series) -> tuple[float, float]:
    rates = [rate for rate in series.values if math.isfinite(rate)] or [0.0]
    at = rates.index(peak := max(rates))
    if at == len(rates) - 1:  # still warming up
        return peak, math.inf
    return peak, peak + 2 * (peak - rates[at + 1])


def is_known(key: str, runs: Iterable[Run]) -> bool:
    return key in FIELDS or any(key in run.params or value_of(run, key, 0) is not None for run in runs)


def unknown_key(key: str, runs: Iterable[Run], fields: Iterable[str] = FIELDS) -> str:
    """The sentence about a key that no run has."""
    from difflib import get_close_matches

    known = set(fields)
    for run in islice(runs, _RUNS_FOR_HINTS):
        known.update(run.metrics, run.params)
    near = get_close_matches(key, known) or sorted(name for name in known if key in name)[:3]
    return f"no field, metric or parameter '{key}'" + (f"; did you mean {', '.join(near)}?" if near else "")
