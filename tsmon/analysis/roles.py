"""A run as it is judged once the user has said which of its metrics plays which part."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tsmon.analysis.best import find_best, located
from tsmon.analysis.findings.diagnosis import KINDS, Diagnosis
from tsmon.analysis.severity import worst_first
from tsmon.model.run import Run


def corrected(run: Run, roles: Mapping[str, str]) -> Run:
    """The same object if nothing changes. A metric that it lacks is passed over; "" leaves a role open."""
    changes = {
        role: name
        for role, name in roles.items()
        if (not name or name in run.metrics) and getattr(run.roles, role) != (name or None)
    }
    if not changes:
        return run
    others = tuple(finding for finding in run.findings if finding.kind not in KINDS)
    run = replace(run, framework=run.framework.with_roles(changes), findings=others)
    if not run.best or run.best.origin == "inferred":
        run = replace(run, best=find_best(run, None, None, -1))
    run = replace(run, findings=worst_first((*Diagnosis().update(run), *others)))
    return replace(run, best=run.best and located(run, run.best))
