"""Sorting runs by a column, and fitting columns into a width."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tsmon.analysis.level import recent_value
from tsmon.analysis.metrics import lead_metric
from tsmon.model.run import Run, per_run
from tsmon.present.columns import COLUMNS, PARAM, STATE, TREND, VALUE, Column, Table, param_column
from tsmon.present.lines import share_width

_SORTED_RANK = 40  # the sorted column is shown as soon as the name, the value and the state are
_SORTED_AT_ONCE = 300  # runs; about 20 ms

_lead_value = per_run(lambda run: recent_value(run, lead_metric(run) or ""))


def sort_orders(params: Sequence[Column]) -> list[str]:
    """The names that `s` goes through."""
    first = (STATE.name, VALUE.name, "best")
    return list(dict.fromkeys([*first, *(column.name for column in (*COLUMNS, *params) if column.sort_key)]))


def sorted_runs(table: Table, order: str, reverse: bool, cache: dict[Run, Any] | None = None) -> list[Run]:
    """Ties keep their order, and runs without a value come last. An unknown order is by state.

    `cache` keeps the keys for the next call with the same order, in which few runs will have changed.
    """
    if order.startswith(PARAM):
        column = param_column(order.removeprefix(PARAM), (), 0)
    else:
        column = next((column for column in COLUMNS if column.name == order and column.sort_key), STATE)
    assert column.sort_key
    cache = {} if cache is None else cache
    keys = {run: cache[run] if run in cache else column.sort_key(table, run) for run in table.runs}
    cache.clear()
    cache.update(keys)
    known = sorted((run for run in keys if keys[run] is not None), key=keys.__getitem__, reverse=reverse)
    return known + [run for run in keys if keys[run] is None]


def prepare_sorting(runs: Sequence[Run]) -> None:
    """Find the levels of thousands of runs ahead of sorting by them. Meant for a reader thread."""
    for run in runs if len(runs) > _SORTED_AT_ONCE else ():
        _lead_value(run)


def fit_columns(table: Table, columns: Sequence[Column], order: str, width: int) -> dict[Column, int]:
    """The columns that fit and their widths, from left to right. The first is the name."""
    widths = {column: column.widths(table) for column in columns}
    wanted = [(rank, cells, column) for column in columns for rank, cells in widths[column].items() if cells]
    wanted += [(_SORTED_RANK, cells, column) for _, cells, column in wanted if column.name == order][:1]
    elastic = {column: max(widths[column].values()) for column in (columns[0], TREND) if column in widths}
    granted = share_width(wanted, elastic, width)
    return {column: granted[column] for column in columns if column in granted}
