"""Faults that `bench.accuracy` puts into healthy runs, each from a given row on."""

from __future__ import annotations

import math
import random
import statistics
from collections.abc import Callable
from dataclasses import replace

from tsmon.frameworks.table import DEFAULT
from tsmon.model.run import Run
from tsmon.model.series import Series

NAMES = DEFAULT.metrics.roles
KLS = NAMES["kl"] + NAMES["completion_kl"]


def lead(run: Run) -> Series:
    """The curve that the run is judged by."""
    return run.curve(run.roles.lead)


def altered(run: Run, name: str, row: int, change: Callable[[int, float], float]) -> Run:
    """The run with a curve changed from the lead curve's `row` on. `change` gets rows since, and value."""
    series = run.metrics.get(name)
    if series is None:
        return run
    kept = series.before(lead(run).steps[row])
    rest = series.cut(len(kept), len(series))
    changed = Series.of(rest.steps, (change(since, value) for since, value in enumerate(rest.values)))
    return replace(run, metrics={**run.metrics, name: kept + changed})


def nan_loss(run: Run, row: int) -> Run:
    return altered(run, "loss", row, lambda *_: math.nan)


def zero_loss(run: Run, row: int) -> Run:
    return altered(run, "loss", row, lambda *_: 0.0)


def hidden_nan(run: Run, row: int) -> Run | None:
    if "grad_norm" not in run.metrics:
        return None
    return zero_loss(altered(run, "grad_norm", row, lambda *_: math.nan), row + 1)


def untrained(run: Run) -> float:
    return max(run.metrics["loss"].values[:3])


def climb(run: Run, row: int) -> Run:
    height = 2 * untrained(run)
    return altered(run, "loss", row, lambda since, value: value + height * min((since + 1) / 10, 1))


def tripled(run: Run, row: int) -> Run:
    return altered(run, "loss", row, lambda _, value: 3 * value)


def spike_times(factor: float) -> Callable[[Run, int], Run]:
    return lambda run, row: altered(run, "loss", row, lambda since, value: value * (1 if since else factor))


def healing_spike(run: Run, row: int) -> Run:
    height = untrained(run)
    return altered(run, "loss", row, lambda since, value: value + height * 0.5 ** min(since, 60))


def rising_evaluation(run: Run, row: int) -> Run:
    """Twenty evaluations with 1% noise, falling until the onset and 30% above it at the end."""
    steps, rng = run.metrics["loss"].steps, random.Random(row)
    rows = [(len(steps) - 1) * n // 20 for n in range(1, 21)]
    shape = [1 + (1 - at / row if at < row else 0.3 * (at - row) / (len(steps) - row)) for at in rows]
    series = Series.of((steps[at] for at in rows), (value * rng.gauss(1, 0.01) for value in shape))
    return replace(run, metrics={**run.metrics, "eval_loss": series})


def flat(run: Run, row: int) -> Run:
    """The first loss throughout, with the run's own noise from the onset on, repeated as needed."""
    loss = run.metrics["loss"]
    values = list(loss.values)
    noise = [values[at] - statistics.fmean(values[at - 2 : at + 3]) for at in range(row, len(values) - 2)]
    random.Random(row).shuffle(noise)
    level = [values[0] + noise[at % len(noise)] for at in range(len(values))]
    metrics = {name: series for name, series in run.metrics.items() if not name.startswith("eval_")}
    return replace(run, metrics={**metrics, "loss": Series.of(loss.steps, level)})


def resumed_higher(run: Run, row: int) -> Run:
    higher = altered(run, "loss", row, lambda _, value: 1.7 * value)
    return replace(higher, resumes=(int(lead(run).steps[row]),))


def dead_reward(offset: float, rows: float = math.inf) -> Callable[[Run, int], Run | None]:
    """Every completion fails, for so many rows. `offset` is added to all rewards, before and after."""

    def inject(run: Run, row: int) -> Run | None:
        name, values = run.roles.reward or "", lead(run).values
        if len(values) - row < 10:
            return None
        floor = min(0, *values)
        dead = altered(run, name, row, lambda since, value: floor if since < rows else value)
        return altered(dead, name, 0, lambda _, value: value + offset)

    return inject


def first_of(
    names: tuple[str, ...], change: Callable[[int, float], float]
) -> Callable[[Run, int], Run | None]:
    def inject(run: Run, row: int) -> Run | None:
        name = next((name for name in names if name in run.metrics), None)
        return altered(run, name, row, change) if name and len(lead(run)) - row >= 10 else None

    return inject


Fault = tuple[
    str, str, Callable[[Run, int], Run | None]
]  # the finding that is due, words, and how to make it

POLICY_FAULTS: list[Fault] = [
    ("reward_collapse", "every completion fails", dead_reward(0)),
    ("reward_collapse", "the same, with 5 taken off all rewards", dead_reward(-5)),
    ("degenerate", "completions are 1 token long", first_of(NAMES["length"], lambda *_: 1)),
    ("degenerate", "all completions are clipped", first_of(NAMES["clipped"], lambda *_: 1)),
    ("degenerate", "entropy is a fiftieth", first_of(NAMES["entropy"], lambda _, value: value / 50)),
    ("degenerate", "KL doubles with each row", first_of(KLS, lambda n, kl: kl * 2 ** min(n + 1, 20))),
]
DIP = dead_reward(0, rows=5)

LOSS_FAULTS: list[Fault] = [
    ("nonfinite", "loss is NaN", nan_loss),
    ("nonfinite", "grad_norm is NaN and loss reads 0", hidden_nan),
    ("collapsed", "loss is 0", zero_loss),
    ("diverged", "loss climbs by twice its first value over 10 rows", climb),
    ("diverged", "loss triples", tripled),
    ("spike", "loss jumps by its first value, halving each row", healing_spike),
    ("spike", "one row is 10 times as high", spike_times(10)),
    ("spike", "one row is 3 times as high", spike_times(3)),
    ("overfit", "eval_loss turns and gains 30% by the end", rising_evaluation),
    ("not_learning", "loss stays at its first value, with the run's noise", flat),
    ("resume_jump", "loss is 70% higher from a resume on", resumed_higher),
]
