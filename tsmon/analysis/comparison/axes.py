"""The x axes on which runs can be compared."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tsmon.model.run import Axis, Run
from tsmon.text import duration, figure

SAME_POINT = 1 + 1e-9  # a factor: two runs' epochs at one evaluation may differ in their last bits
_AXES: tuple[Axis, ...] = ("step", "epoch", "time", "tokens")


def shared_axes(runs: Sequence[Run]) -> list[Axis]:
    """The x axes that every run with a curve has, `step` first."""
    drawn = [run for run in runs if run.metrics]
    return [axis for axis in _AXES if axis == "step" or (drawn and all(run.axes.get(axis) for run in drawn))]


def axis_name(axis: str, runs: Iterable[Run]) -> str:
    """What people read. The axis `step` is whatever the runs count, which may be epochs or rows."""
    return "/".join(sorted({run.step_unit for run in runs}, reverse=True)) or axis if axis == "step" else axis


def point_label(axis: str, x: float) -> str:
    """A place on an axis, by its name: `step 400`, `epoch 2.5`, `4m of training`, `1.2e9 tokens`."""
    if axis == "time":
        return f"{duration(x)} of training"
    if axis == "tokens":
        return f"{figure(round(x))} tokens"
    return f"epoch {x:.4g}" if axis == "epoch" else f"{axis} {x:.0f}"


def position(run: Run, axis: Axis, step: float) -> float:
    return int(step) if axis == "step" else run.axes[axis].interpolate(step)
