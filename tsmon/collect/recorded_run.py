"""From a run's recordings to a Run. Nothing here reads a file or a clock."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from tsmon.analysis.best import find_best
from tsmon.analysis.liveness import status
from tsmon.collect.assembly import Assembled, RunId
from tsmon.collect.logs.assignment import RunLogs
from tsmon.collect.saved.params import TRIAL, ParamLayers, clean
from tsmon.collect.saved.saved_run import SavedRun
from tsmon.frameworks.table import framework_for
from tsmon.model.framework import Framework
from tsmon.model.params import Param
from tsmon.model.run import Run
from tsmon.model.series import Series


def assemble_recorded(
    run_id: RunId,
    saved: SavedRun,
    assigned: RunLogs,
    combine_params: Callable[[Framework, ParamLayers], Mapping[str, Param]],
) -> Assembled | None:
    """None until one of them has a point."""
    recorded = sorted(assigned.recordings, key=lambda one: (one.log.format.rank, -one.recording.rows))
    recordings = [one.recording for one in recorded]
    metrics: dict[str, Series] = {}
    for recording in recordings:
        metrics |= {name: series for name, series in recording.metrics.items() if name not in metrics}
    if not metrics:
        return None
    main = recordings[0]
    framework = framework_for(main.framework, main.step_unit, tuple(metrics)).with_roles(main.roles)
    logged = {key: value for one in reversed(recordings) for key, value in one.params.items()}
    ending = next(filter(None, (one.failure for one in recordings)), None)
    run = Run(
        name=next(filter(None, (one.name for one in recordings)), run_id.name),
        path=run_id.prefix + run_id.directory,
        state="finished" if any(one.finished for one in recordings) else "running",
        framework=framework,
        logs=tuple(dict.fromkeys(run_id.prefix + one.log.path for one in recorded)),
        step=int(max(series.steps[-1] for series in metrics.values())),
        max_steps=main.max_steps,
        metrics=metrics,
        epochs=main.epochs,
        times=main.times,
        params=combine_params(framework, {**saved.params, TRIAL: clean(logged)}),
        log_ending=ending or next(filter(None, (log.ending for log in assigned.logs)), None),
    )
    run = replace(run, best=find_best(run, None, None, -1))
    written = max(one.recording.written or one.log.entry.mtime for one in recorded)
    return Assembled(run, written, None, status.stale_after(run, None))
