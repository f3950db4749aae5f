"""Rows that only a terminal showed: which to keep in the journal, and how they go back into their run."""

from __future__ import annotations

from dataclasses import replace

from tsmon.analysis.best import find_best
from tsmon.analysis.liveness import status
from tsmon.collect.assembly import Assembled, RunId
from tsmon.frameworks.table import DEFAULT, FRAMEWORKS, framework_for
from tsmon.model.framework import Framework
from tsmon.model.journal import KEPT_ROLES, Observation, TerminalRows
from tsmon.model.run import Run
from tsmon.model.series import Series

_MOST_POINTS = 60_000  # of one run, the latest; they take 1.3 MB


def rows_to_keep(run: Run) -> TerminalRows:
    most, saved = _MOST_POINTS // (len(run.metrics) + 1), _saved_step(run)

    def unsaved(series: Series) -> Series:
        series = series.after(saved)
        return series.cut(max(len(series) - most, 0), len(series))

    return TerminalRows(
        run.name,
        run.framework.name,
        {name: kept for name, series in run.metrics.items() if (kept := unsaved(series))},
        unsaved(run.epochs),
        run.step,
        run.max_steps,
        run.steps_per_second,
        run.estimated_from,
        run.state == "finished",
        run.step_unit,
        tuple((role, name) for role in KEPT_ROLES if (name := getattr(run.roles, role))),
    )


def with_kept_rows(run_id: RunId, own: Assembled | None, seen: Observation | None) -> Assembled | None:
    """`own` is what can be read now. Its rows win, and after a later write so does its progress."""
    if not seen or not (rows := seen.rows):
        return own
    if own is None:
        run = Run(run_id.name, run_id.prefix + run_id.directory, "running", _framework(rows))
        own = Assembled(run, 0.0, None, status.stale_after(run, None))
    run, written = own.run, own.written
    if written <= seen.written and (rows.step or 0) >= (run.step or 0) and not run.has_ended:
        written = seen.written
        run = replace(
            run,
            state="finished" if rows.finished else run.state,
            step=rows.step,
            max_steps=run.max_steps or rows.max_steps,
            epoch=rows.epochs.values[-1] if rows.epochs else run.epoch,
            steps_per_second=run.steps_per_second or rows.steps_per_second,
        )
    filled = {name: _filled(run, run.curve(name), kept, rows) for name, kept in rows.metrics.items()}
    if added := {name: series for name, series in filled.items() if series is not run.curve(name)}:
        estimated = [step for step in (run.estimated_from, rows.estimated_from) if step is not None]
        run = replace(
            run,
            metrics={**run.metrics, **added},
            epochs=_filled(run, run.epochs, rows.epochs, rows),
            estimated_from=max(min(estimated), _saved_step(run) + 1) if estimated else None,
        )
        if not run.source:
            run = replace(run, best=find_best(run, None, None, -1))
    return own._replace(run=run, written=written)


def _framework(rows: TerminalRows) -> Framework:
    known = FRAMEWORKS.get(rows.framework) if rows.framework else DEFAULT
    if known and known.records_end:
        return known
    found = framework_for(rows.framework or "", rows.step_unit, tuple(rows.metrics))
    return found.with_roles(dict(rows.roles))


def _saved_step(run: Run) -> int:
    return max((file.step for file in run.files if file.step is not None), default=-1)


def _filled(run: Run, own: Series, kept: Series, rows: TerminalRows) -> Series:
    """With the kept points that it lacks, between the run's last save and its present step."""
    saved = _saved_step(run)
    kept, unsaved = kept.after(saved).before((run.step or 0) + 1), own.after(saved)
    if unsaved.shared(kept) == len(kept):
        return own
    steps, estimated = set(unsaved.steps), rows.estimated_from
    missing = [point for point in zip(kept.steps, kept.values, strict=True) if point[0] not in steps]
    if estimated is not None:  # its step may have been corrected since, so a row goes by its value as printed
        values = {f"{value:.4g}" for value in own.values[-len(unsaved) - 1 :]}
        missing = [
            (step, value) for step, value in missing if step < estimated or f"{value:.4g}" not in values
        ]
    points = sorted([*zip(unsaved.steps, unsaved.values, strict=True), *missing], key=lambda point: point[0])
    return own.before(saved + 1) + Series.of(*zip(*points, strict=True)) if missing else own
