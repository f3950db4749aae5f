"""`tsmon ls`: one line per run."""

from __future__ import annotations

import argparse
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tsmon.cli.loading import chosen_runs, reading, report_remarks, report_unreadable
from tsmon.cli.messages import UsageError, emit
from tsmon.cli.table import (
    Cell,
    cell_of,
    fitted,
    left_out,
    narrowed,
    table,
    terminal_width,
    width_of_table,
)
from tsmon.model.run import Run
from tsmon.model.snapshot import Snapshot
from tsmon.present.columns import COLUMNS, NAME, PROGRESS, UPDATED, Column, Table
from tsmon.present.table import fit_columns
from tsmon.text import cells_of

if TYPE_CHECKING:
    from tsmon.present.fields import Field

_BAR = 6  # cells beyond the steps, from which the monitor draws a bar; a list needs them for names


def run(args: argparse.Namespace) -> int:
    with reading(args) as (_, snapshot):
        runs: Sequence[Run] = chosen_runs(args, snapshot.runs)
    now = time.time()
    fields: Sequence[Field] = ()
    if args.fields or args.sort is not None:
        fields, runs = _by_keys(args, snapshot, runs, now)
    if args.json:
        emit(_json(fields, runs, snapshot))
    else:
        context = Table(runs, now)
        lines = _chosen(context, [field.column for field in fields]) if fields else _usual(context)
        emit("".join(f"{line}\n" for line in lines))
        report_unreadable(runs)
        report_remarks(() if fields else runs, snapshot.jobs)
    return 0


def _by_keys(
    args: argparse.Namespace, snapshot: Snapshot, runs: Sequence[Run], now: float
) -> tuple[Sequence[Field], Sequence[Run]]:
    """The fields of `--fields`, and the runs in the order of `--sort`."""
    from tsmon.present.fields import Fields, UnknownKey  # a plain list starts sooner without these

    known = Fields(snapshot.runs, snapshot.jobs, now)
    try:
        return known.named(args.fields or ()), runs if args.sort is None else known.sort(runs, args.sort)
    except UnknownKey as error:
        raise UsageError(str(error)) from None


def _json(fields: Sequence[Field], runs: Sequence[Run], snapshot: Snapshot) -> str:
    from tsmon.present.records import dumps, runs_json

    if not fields:
        return runs_json(runs, snapshot.jobs)
    # A line for each run, as this is asked for to get a small answer.
    records = (dumps({field.key: field.value(one) for field in fields}) for one in runs)
    return '{"runs": [' + ",".join(f"\n  {record}" for record in records) + "\n]}\n"


def _chosen(context: Table, columns: Sequence[Column]) -> list[str]:
    names = next((index for index, column in enumerate(columns) if column.name in ("name", "path")), None)
    head, rows, right = _in_full(context, columns)
    return fitted(head, [[cell if cell.text else Cell("-") for cell in row] for row in rows], right, names)


def _usual(context: Table) -> list[str]:
    """Where the terminal is too narrow for whole cells, the columns are fitted as the monitor's are."""
    columns, room = [column for column in COLUMNS if column.in_ls], terminal_width()
    head, rows, right = _in_full(context, columns)
    if room is None or width_of_table(head, rows) <= room:
        return table(head, rows, right)
    age = columns.index(UPDATED)
    if width_of_table(head, [[*row[:age], Cell(""), *row[age + 1 :]] for row in rows]) <= room:
        return fitted(head, rows, right, drop=[age])
    steps = max(cells_of(row[columns.index(PROGRESS)].text) for row in rows)
    no_bar = {rank: cells for rank, cells in PROGRESS.widths(context).items() if cells < steps + _BAR}
    columns[columns.index(PROGRESS)] = PROGRESS._replace(widths=lambda _: no_bar)
    widths = fit_columns(context, columns, NAME.name, room)
    cells = [
        narrowed([cell_of(column.cell(context, one, size)) for one in context.runs], size, column is NAME)
        for column, size in widths.items()
    ]
    titles = [narrowed([Cell(column.title(context, size))], size)[0].text for column, size in widths.items()]
    lines = table(
        titles, list(zip(*cells, strict=True)), [i for i, column in enumerate(widths) if column.right]
    )
    missing = [
        i for i, column in enumerate(columns) if column not in widths and any(row[i].text for row in rows)
    ]
    return lines + left_out([head[index] for index in missing])


def _in_full(context: Table, columns: Sequence[Column]) -> tuple[list[str], list[list[Cell]], list[int]]:
    rows = [[cell_of(column.cell(context, one, None)) for column in columns] for one in context.runs]
    right = [index for index, column in enumerate(columns) if column.right]
    return [column.title(context, None) for column in columns], rows, right
