"""What is wrong with a run."""

from __future__ import annotations

import math

from tsmon.runs.model import Finding, Run


class Diagnosis:
    """Judges the successive versions of one run."""

    def update(self, run: Run) -> tuple[Finding, ...]:
        for name in ("grad_norm", "loss"):
            series = run.metrics.get(name)
            if series and math.isnan(series.values[-1]):
                first = len(series) - 1
                while first and math.isnan(series.values[first - 1]):
                    first -= 1
                step = int(series.steps[first])
                return (Finding("nonfinite", "error", name, step, f"{name} has been NaN since step {step}."),)
        return ()
