"""How often a run's expected range is given, and how often it then holds the final value.

python -m bench.sweeps.forecast DIRECTORY...
python -m bench.sweeps.forecast --tune DIRECTORY

Each finished run is cut at several shares of its steps. The final value is the last evaluation, or the
level of the training loss. Tune on one set of runs, and measure on another.
"""

from __future__ import annotations

import argparse
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

from bench.sweeps.replay import as_of
from tsmon.analysis.best import goal_for
from tsmon.analysis.comparison.outlook import Widths, final_range
from tsmon.analysis.comparison.ranking import compare
from tsmon.analysis.comparison.scores import is_sick
from tsmon.analysis.level import is_batch_metric, level
from tsmon.collect.monitor import read_once
from tsmon.model.run import Run

SHARES = (0.2, 1 / 3, 0.5, 0.75)
METRICS = ("loss", "eval_loss", "eval_accuracy", "eval_f1")
TUNED_COVERAGE = 0.85  # on the tuning runs, at each share, so that other runs still reach 75%

Range = tuple[float, float] | None


class Case(NamedTuple):
    project: str
    run: Run  # cut short
    metric: str
    share: float
    final: float


def cases(directory: Path) -> Iterator[Case]:
    for run in read_once([str(directory)]).runs:
        if run.state != "finished" or not run.max_steps:
            continue
        for share in SHARES:
            live = as_of(run, share * run.max_steps)
            for metric in live.metrics.keys() & METRICS:
                series = run.metrics[metric]
                final = level(series) if is_batch_metric(metric) else series.values[-1]
                if final is not None:
                    yield Case(run.name.split("/")[0], live, metric, share, final)


def shown_range(case: Case) -> Range:
    outlook = compare([case.run], case.metric).ranking[0].outlook
    if outlook is None or outlook.low is None or outlook.high is None:
        return None
    return outlook.low, outlook.high


def coverage(found: Sequence[tuple[Case, Range]]) -> tuple[float, float]:
    """The share of the given ranges that hold: of all, and with each project counting equally."""
    by_project = defaultdict(list)
    for case, span in found:
        if span:
            by_project[case.project].append(span[0] <= case.final <= span[1])
    if not by_project:
        return 1.0, 1.0
    return fmean(itertools.chain(*by_project.values())), fmean(map(fmean, by_project.values()))


def row(title: str, found: Sequence[tuple[Case, Range]]) -> str:
    widths = [(span[1] - span[0]) / span[1] for _, span in found if span]
    if not widths:
        return f"| {title} | {len(found)} | 0% | | | |"
    figures = (len(widths) / len(found), *coverage(found), median(widths))
    return f"| {title} | {len(found)} | {' | '.join(f'{share:.0%}' for share in figures)} |"


def tune(directory: Path) -> Widths:
    """Of the weights that hold often enough, those that give a range most often."""
    every = [case for case in cases(directory) if not is_sick(case.run)]
    given = {}
    for weights in itertools.product(
        (0.5, 1, 1.5, 2, 3), (1, 2, 3), (0.02, 0.05, 0.08, 0.11, 0.14, 0.17, 0.2)
    ):
        widths, found = Widths(*weights), []
        for case in every:
            series, goal = case.run.metrics[case.metric], goal_for(case.metric, ())
            found.append((case, final_range(series, case.metric, goal, case.run.max_steps or 0, widths)))
        by_share = ([pair for pair in found if pair[0].share == share] for share in SHARES)
        if all(min(coverage(pairs)) >= TUNED_COVERAGE for pairs in by_share):
            given[widths] = sum(span is not None for _, span in found)
    return max(given, key=given.__getitem__)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path, metavar="DIRECTORY")
    parser.add_argument("--tune", action="store_true", help="print the best weights for these runs")
    args = parser.parse_args()
    for directory in args.directories:
        if args.tune:
            print(tune(directory))
            continue
        found = [(case, shown_range(case)) for case in cases(directory)]
        print(f"\n| {directory.name} | Cases | Given | Holds | Holds, by project | Median width |")
        print("|---" * 6 + "|", row("all", found), sep="\n")
        for metric in METRICS:
            print(row(metric, [pair for pair in found if pair[0].metric == metric]))
        for share in SHARES:
            print(row(f"at {share:.0%}", [pair for pair in found if pair[0].share == share]))


if __name__ == "__main__":
    main()
