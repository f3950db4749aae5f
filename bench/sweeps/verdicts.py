"""How often a winner is named in simulated sweeps: wrongly among equal configurations, and rightly.

python -m bench.sweeps.verdicts [--sweeps N]
"""

from __future__ import annotations

import argparse
import random
from collections.abc import Callable
from typing import NamedTuple

from tsmon.analysis.comparison.ranking import compare
from tsmon.frameworks.table import DEFAULT
from tsmon.model.run import Run
from tsmon.model.series import Series

SEEDS = (2, 3, 4, 5)
SEED_SD = 0.01  # of a final loss of 1
_STEPS = (100, 200, 300)


def normal(rng: random.Random) -> float:
    return rng.gauss(0, 1)


def skewed(rng: random.Random) -> float:
    return rng.expovariate(1) - 1


def diverging(rng: random.Random) -> float:
    return rng.gauss(0, 1) + (rng.uniform(50, 500) if rng.random() < 0.1 else 0)


class Design(NamedTuple):
    """How a sweep is run. Sizes are in standard deviations of a run's own noise."""

    own_seeds: int = 0  # of each configuration's seeds, how many the next one does not have
    seed_effect: float = 0  # the standard deviation of what a seed adds to every run that has it
    noise: Callable[[random.Random], float] = normal
    repeat: str = "seed"
    samples: int = 0  # if given, the score is an accuracy on so many samples


DESIGNS = {
    "own seeds": Design(own_seeds=max(SEEDS)),
    "own seeds, skewed": Design(own_seeds=max(SEEDS), noise=skewed),
    "shared seeds, no seed effect": Design(),
    "shared seeds, skewed": Design(noise=skewed),
    "shared seeds, a tenth diverge": Design(noise=diverging),
    "shared seeds, accuracy on 100 samples": Design(samples=100),
    "shared seeds, seed effect 1": Design(seed_effect=1),
    "shared seeds, seed effect 5": Design(seed_effect=5),
    "all but one shared, no seed effect": Design(own_seeds=1),
    "all but one shared, seed effect 5": Design(own_seeds=1, seed_effect=5),
    "folds, fold effect 5": Design(seed_effect=5, repeat="fold"),
}


def sweep(rng: random.Random, configurations: int, seeds: int, lead: float, design: Design) -> list[Run]:
    """The first configuration is truly better than the rest by `lead`."""
    effects = [rng.gauss(0, design.seed_effect) for _ in range(seeds + configurations * design.own_seeds)]
    runs = []
    for number in range(configurations):
        for seed in range(number * design.own_seeds, number * design.own_seeds + seeds):
            worse = SEED_SD * (design.noise(rng) + effects[seed] - (lead if number == 0 else 0))
            if design.samples:
                final = round((0.8 - worse) * design.samples) / design.samples
                metrics = {"eval_accuracy": Series.of(_STEPS, (final - 0.3, final - 0.01, final))}
            else:
                metrics = {"eval_loss": Series.of(_STEPS, (2 + worse, 1.1 + worse, 1 + worse))}
            name = f"c{number}-{design.repeat}{seed}"
            runs.append(
                Run(name, f"/{name}", "finished", step=300, max_steps=300, metrics=metrics, framework=DEFAULT)
            )
    return runs


def win_rate(configurations: int, seeds: int, lead: float, design: str, sweeps: int) -> float:
    """The share of sweeps with any winner if `lead` is 0, else with the right one."""
    rng = random.Random(f"{configurations} {seeds} {lead} {design}")
    made = (sweep(rng, configurations, seeds, lead, DESIGNS[design]) for _ in range(sweeps))
    winners = [compare(runs).outcome.winner for runs in made]
    return (winners.count("c0") if lead else sweeps - winners.count(None)) / sweeps


def table(title: str, lead: float, rows: list[tuple[str, int, int]]) -> None:
    """Each row is a design, the number of configurations, and how many sweeps to simulate for a cell."""
    print(f"\n{title}\n\n| Design | Configurations | Sweeps | {' | '.join(f'{n} seeds' for n in SEEDS)} |")
    print("|---" * (len(SEEDS) + 3) + "|")
    for design, configurations, sweeps in rows:
        rates = " | ".join(f"{win_rate(configurations, n, lead, design, sweeps):.1%}" for n in SEEDS)
        print(f"| {design} | {configurations} | {sweeps} | {rates} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=300, metavar="N", help="for each cell (default: 300)")
    sweeps = parser.parse_args().sweeps
    usual = ("own seeds", "shared seeds, no seed effect", "shared seeds, seed effect 5")
    # Wrong wins are most likely between two, so that is where the estimate must be precise.
    rows = [(design, 2, 10 * sweeps) for design in DESIGNS]
    table("Wins among equal configurations", 0, rows + [(one, n, sweeps) for one in usual for n in (3, 10)])
    for lead in (3, 5):
        rows = [(design, 2, sweeps) for design in (*usual, "all but one shared, seed effect 5")]
        table(f"Right wins with a lead of {lead}", lead, rows + [(one, 10, sweeps // 3) for one in usual])


if __name__ == "__main__":
    main()
