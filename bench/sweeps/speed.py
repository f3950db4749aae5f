"""The processor time of one comparison of many runs: the first, and the next after some have logged a row.

python -m bench.sweeps.speed [--runs N]
"""

from __future__ import annotations

import argparse
import random
import time
from dataclasses import replace
from statistics import median

from tsmon.analysis.comparison.ranking import compare
from tsmon.frameworks.table import DEFAULT
from tsmon.model.run import Run, State
from tsmon.model.series import Series

ROWS, PARAMS, SEEDS, CHANGED = 200, 150, 5, 20


def made_up(number: int, state: State, rng: random.Random) -> Run:
    rate, seed = (1 + number // SEEDS) * 1e-6, number % SEEDS
    steps = range(10, 10 * ROWS + 1, 10)
    loss = Series.of(steps, (1 + rate * 500 + 30 / step + rng.gauss(0, 0.02) for step in steps))
    params = {f"option_{key}": key for key in range(PARAMS)} | {"learning_rate": rate, "seed": seed}
    name = f"sweep/lr{rate:.3e}-s{seed}"
    metrics = {"loss": loss, "eval_loss": Series.of(steps[19::20], loss.values[19::20])}
    return Run(
        name,
        f"/{name}",
        state,
        step=steps[-1],
        max_steps=2 * steps[-1],
        metrics=metrics,
        params=params,
        framework=DEFAULT,
    )


def milliseconds(runs: list[Run], metric: str) -> float:
    began = time.process_time()
    compare(runs, metric)
    return (time.process_time() - began) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5000, metavar="N")
    count, rng = parser.parse_args().runs, random.Random(0)
    print("| Training | Metric | First | Next |\n|---|---|---|---|")
    for live in (0, CHANGED, count):
        for metric in ("eval_loss", "loss"):
            runs = [
                made_up(number, "running" if number < live else "finished", rng) for number in range(count)
            ]
            runs[0] = replace(runs[0], path=f"/{live}/{metric}")  # nothing is known of this sweep yet
            first, later = milliseconds(runs, metric), []
            for step in range(10 * ROWS + 1, 10 * ROWS + 8):
                for index, run in enumerate(runs[: min(live, CHANGED)]):
                    longer = run.metrics["loss"] + Series.of([step], [1])
                    runs[index] = replace(run, step=step, metrics={**run.metrics, "loss": longer})
                later.append(milliseconds(runs, metric))
            print(f"| {live} of {count} | {metric} | {first:.0f} ms | {median(later):.0f} ms |", flush=True)


if __name__ == "__main__":
    main()
