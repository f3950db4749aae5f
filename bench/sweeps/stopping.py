"""Replays real sweeps: is the eventual winner ever marked as behind, and how many steps are saved?

python -m bench.sweeps.stopping DIRECTORY...

A sweep is a directory directly below a DIRECTORY with two or more runs that can be compared. It is replayed
on its default metric, on `loss` and on `eval_accuracy`, with the runs at the same step, and again with each
run starting when the one before it is half done.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from bench.sweeps.replay import as_of
from tsmon.analysis.comparison.outlook import behind
from tsmon.analysis.comparison.ranking import compare
from tsmon.analysis.metrics import default_metric
from tsmon.collect.monitor import read_once
from tsmon.model.run import Run

MOMENTS = 20  # for each run


class Replayed(NamedTuple):
    wronged: set[str]  # winners that were marked as behind
    stopped: int  # runs
    saved: int  # steps
    total: int


def sweeps(directories: Sequence[Path]) -> Iterator[tuple[str, list[Run]]]:
    for path in sorted(child for directory in directories for child in directory.iterdir() if child.is_dir()):
        # The files' times are those of a copy, so a run that is not at its end counts as dead.
        runs = [
            replace(run, state="stale") if run.state == "running" else run
            for run in read_once([str(path)]).runs
            if run.step and run.metrics
        ]
        if len(runs) > 1:
            yield path.name, runs


def replay(runs: Sequence[Run], metric: str, staggered: bool) -> Replayed | None:
    """None if the runs cannot be compared on this metric."""
    final = compare(runs, metric)
    if final.outcome.kind == "incomparable":
        return None
    winners = {final.ranking[0].path, *(entry.path for group in final.groups[:1] for entry in group.runs)}
    lengths = [run.step or 0 for run in runs]
    starts = [sum(lengths[:index]) // 2 if staggered else 0 for index in range(len(runs))]
    moments = {
        start + length * part // MOMENTS
        for start, length in zip(starts, lengths, strict=True)
        for part in range(1, MOMENTS)
    }
    stopped_at: dict[str, int] = {}
    for moment in sorted(moments):
        now = {
            run.path: as_of(run, moment - start)
            for run, start in zip(runs, starts, strict=True)
            if moment > start
        }
        for entry in behind(compare(list(now.values()), metric, final.goal)):
            stopped_at.setdefault(entry.path, now[entry.path].step or 0)
    saved = sum((run.step or 0) - stopped_at[run.path] for run in runs if run.path in stopped_at)
    return Replayed(winners & stopped_at.keys(), len(stopped_at), saved, sum(lengths))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path, metavar="DIRECTORY")
    results: dict[bool, list[Replayed]] = {False: [], True: []}
    print("| Sweep | Metric | Runs | Start | Stopped | Steps saved | Winners marked |\n" + "|---" * 7 + "|")
    for name, runs in sweeps(parser.parse_args().directories):
        for metric in dict.fromkeys((default_metric(runs), "loss", "eval_accuracy")):
            for staggered, found in results.items():
                if one := replay(runs, metric, staggered):
                    found.append(one)
                    start = "staggered" if staggered else "together"
                    cells = (name, metric, len(runs), start, one.stopped, f"{one.saved / one.total:.0%}")
                    print(f"| {' | '.join(map(str, cells))} | {len(one.wronged)} |", flush=True)
    for staggered, found in results.items():
        print(
            f"\n{'Staggered' if staggered else 'Together'}: {len(found)} replays,"
            f" {sum(one.stopped for one in found)} runs stopped,"
            f" {sum(one.saved / one.total for one in found) / len(found):.1%} of steps saved on average,"
            f" {sum(len(one.wronged) for one in found)} winners marked"
        )
    return any(one.wronged for found in results.values() for one in found)


if __name__ == "__main__":
    raise SystemExit(main())
