"""Runs made straight from lists of values, for the pure analysis."""

import math
import random
from dataclasses import replace

from tsmon.frameworks.table import DEFAULT
from tsmon.model.run import Checkpoint, Run
from tsmon.model.series import Series


def curve(values, every=10):
    """A series from a list, a point each `every` steps, or from a dict by step."""
    if isinstance(values, dict):
        return Series.of(values, values.values())
    return Series.of(range(every, every * len(values) + 1, every), values)


def make_run(metrics, name="run", state="running", every=10, saved=(), **fields):
    series = {metric: curve(values, every) for metric, values in metrics.items()}
    step = int(max((one.steps[-1] for one in series.values()), default=0))
    checkpoints = tuple(Checkpoint(at, f"/runs/{name}/checkpoint-{at}") for at in saved)
    fields = {"step": step, "max_steps": step, "checkpoints": checkpoints, "framework": DEFAULT, **fields}
    return Run(name, f"/runs/{name}", state, metrics=series, **fields)


def healthy(rows=200, noise=0.03, seed=0):
    """A loss that falls from 3.5 to 1."""
    rng = random.Random(seed)
    return [(1 + 2.5 * math.exp(-8 * row / rows)) * rng.lognormvariate(0, noise) for row in range(rows)]


def up_to(run, step):
    """The run as it was while live at this step."""
    metrics = {name: cut for name, series in run.metrics.items() if (cut := series.before(step + 1))}
    return replace(run, state="running", step=step, metrics=metrics)
