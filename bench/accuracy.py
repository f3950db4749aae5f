"""How often the findings are right: on labelled public runs, row by row, and on injected faults.

python -m bench.accuracy SHARED

SHARED holds `corpus` and `more-runs`, each with a `health-labels.tsv` (run, labels, step and reason a
line), and the console logs `sweeps/grpo-rho`.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from bench.injected_faults import DIP, LOSS_FAULTS, POLICY_FAULTS, Fault, lead
from tsmon.analysis.findings.diagnosis import Diagnosis
from tsmon.collect.monitor import read_once
from tsmon.model.run import Finding, Run

FILE_KINDS = {"mixed", "unreadable"}
LABELLED = ("corpus", "more-runs")
SWEEP = "sweeps/grpo-rho"
# Model-labelled: the runs of the sweep that collapse, with their last step above 0.4, and the unclear ones.
COLLAPSES = {
    "rho0.10_seed43": 100,
    "rho0.30_seed42": 15,
    "rho0.30_seed43": 80,
    "rho0.50_seed43": 35,
    "rho1.00_seed42": 130,
    "rho1.00_seed43": 25,
}
UNCLEAR = ("rho1.50_seed43", "rho5.00_seed42")
HOST_ROWS = 30  # a shorter curve leaves no room on both sides of a fault
ONSETS = (0.3, 0.5, 0.7)  # shares of the run


class Labelled(NamedTuple):
    name: str
    labels: set[str]  # empty when healthy
    run: Run
    onset: int = 0  # the step that the label names


def labelled_runs(corpus: Path) -> list[Labelled]:
    lines = (corpus / "health-labels.tsv").read_text().splitlines()
    found = []
    for name, labels, step, *_ in [line.split("\t") for line in lines if not line.startswith("#")][1:]:
        # The label is about one file: the directory's own, else that of its highest checkpoint.
        state = corpus / name / "trainer_state.json"
        if not state.exists():
            saved = state.parent.glob("checkpoint-[0-9]*/trainer_state.json")
            state = max(saved, key=lambda path: int(path.parent.name.split("-")[1]))
        (run,) = read_once([str(state)]).runs
        found.append(Labelled(name, set(labels.split(",")) - {"healthy"}, run, int(step or 0)))
    return found


def sweep_runs(folder: Path) -> list[Labelled]:
    """Its labels are about the reward alone, so a sound run may still deserve a warning."""
    found = []
    for log in sorted(folder.glob("*.log")):
        if log.stem not in UNCLEAR:
            (run,) = read_once([str(log)]).runs
            labels = {"reward_collapse"} if log.stem in COLLAPSES else set()
            found.append(Labelled(log.stem, labels, run, COLLAPSES.get(log.stem, 0)))
    return found


def alarms(findings: tuple[Finding, ...]) -> list[Finding]:
    return [finding for finding in findings if finding.kind not in FILE_KINDS and finding.severity != "note"]


def score(runs: list[Labelled]) -> tuple[list[Labelled], list[Labelled]]:
    """The sick runs whose fault goes unnamed, and the healthy runs that raise an alarm."""
    missed = [one for one in runs if one.labels and not one.labels & {f.kind for f in one.run.findings}]
    return missed, [one for one in runs if not one.labels and alarms(one.run.findings)]


def replay(run: Run, first: float = 0) -> Iterator[tuple[float, tuple[Finding, ...]]]:
    """The findings after each logged step, as if the run were live."""
    diagnosis = Diagnosis()
    steps = sorted({step for series in run.metrics.values() for step in series.steps if step >= first})
    for step in steps:
        metrics = {name: cut for name, series in run.metrics.items() if (cut := series.before(step + 1))}
        axes = {name: series.before(step + 1) for name, series in run.axes.items()}
        state = run.state if step == steps[-1] else "running"
        yield step, diagnosis.update(replace(run, state=state, metrics=metrics, axes=axes, best=None))


def rows_until_named(one: Labelled) -> int | None:
    """Rows of the lead curve after the label's step, up to the first finding of a labelled kind."""
    named = (step for step, found in replay(one.run, one.onset) if one.labels & {f.kind for f in found})
    step = next(named, None)
    return None if step is None else len(lead(one.run).after(one.onset).before(step + 1))


def print_labelled(title: str, runs: list[Labelled]) -> None:
    sick, healthy = [one for one in runs if one.labels], [one for one in runs if not one.labels]
    missed, false = score(runs)
    print(f"\n## {title}\n\nFault named in {len(sick) - len(missed)} of {len(sick)} sick runs")
    for one in sick:
        when = "MISSED" if one in missed else f"after {rows_until_named(one)} of {len(lead(one.run))} rows"
        print(f"  {','.join(sorted(one.labels))}, {when}: {one.name}")
    with_error = sum(alarms(one.run.findings)[0].severity == "error" for one in false)
    print(f"An alarm at the end in {len(false)} of {len(healthy)} healthy runs, {with_error} with an error")
    for one in false:
        print(f"  {one.name}: {alarms(one.run.findings)[0].message}")

    lengths, passing = 0, []
    for one in healthy:
        seen = list(replay(one.run))
        lengths += len(seen)
        lasting = {finding.kind for finding in alarms(one.run.findings)}
        raised = [(step, f) for step, found in seen for f in alarms(found) if f.kind not in lasting]
        if raised:
            step, first = raised[0]
            passing.append(f"  {one.name}, {len(raised)} lengths from step {step:.0f}: {first.message}")
    print(f"A passing alarm in {len(passing)} of them, replayed at {lengths} lengths", *passing, sep="\n")


def delay(run: Run, kind: str, onset: int) -> int | None:
    """Rows of the lead curve from the onset to the alarm; None unless it also stands at the end."""
    if kind not in {finding.kind for finding in alarms(Diagnosis().update(replace(run, best=None)))}:
        return None
    curve = lead(run)
    raised = (
        step for step, found in replay(run, curve.steps[onset]) if kind in {f.kind for f in alarms(found)}
    )
    return len(curve.before(next(raised) + 1)) - 1 - onset


def is_noted(run: Run, kind: str) -> bool:
    findings = Diagnosis().update(replace(run, best=None))
    return any(finding.kind == kind and finding.metric != "grad_norm" for finding in findings)


def onsets(run: Run) -> list[int]:
    return [int(share * len(lead(run))) for share in ONSETS]


def print_injections(title: str, hosts: list[Run], faults: list[Fault]) -> None:
    print(f"\n## Faults put into {len(hosts)} healthy {title}, at {len(ONSETS)} places each\n")
    print("| Finding | Fault | Caught | Only a note | Median delay | 90th percentile |")
    print("|---|---|---|---|---|---|")
    for kind, words, inject in faults:
        delays, noted = [], 0
        for run in hosts:
            for row in onsets(run):
                if sick := inject(run, row):
                    delays.append(delay(sick, kind, 0 if kind == "not_learning" else row))
                    noted += delays[-1] is None and is_noted(sick, kind) and not is_noted(run, kind)
        caught = sorted(rows for rows in delays if rows is not None)
        middle, late = (caught[len(caught) * tenths // 10] if caught else "" for tenths in (5, 9))
        print(f"| `{kind}` | {words} | {len(caught)} of {len(delays)} | {noted} | {middle} | {late} |")


def print_dips(hosts: list[Run]) -> None:
    dipped = [sick for run in hosts for row in onsets(run) if (sick := DIP(run, row))]
    alarmed = sum(
        any(f.kind == "reward_collapse" for _, found in replay(run) for f in found) for run in dipped
    )
    print(
        f"\nEvery completion fails for 5 rows: `reward_collapse` at some moment in {alarmed} of {len(dipped)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("shared", type=Path)
    shared = parser.parse_args().shared
    for needed in (*(f"{name}/health-labels.tsv" for name in LABELLED), SWEEP):
        if not (shared / needed).exists():
            parser.error(f"{shared} has no {needed}")
    sets = {name: labelled_runs(shared / name) for name in LABELLED} | {SWEEP: sweep_runs(shared / SWEEP)}
    for title, runs in sets.items():
        print_labelled(title, runs)
    sound = [
        one.run for runs in sets.values() for one in runs if not (one.labels or alarms(one.run.findings))
    ]
    hosts = [run for run in sound if len(lead(run)) >= HOST_ROWS]
    policies = [run for run in hosts if run.roles.reward]
    print_injections("losses", [run for run in hosts if run not in policies], LOSS_FAULTS)
    print_injections("policies", policies, POLICY_FAULTS)
    print_dips(policies)


if __name__ == "__main__":
    main()
