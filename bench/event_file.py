"""Trainer rows as TensorBoard records, one event a number, as `SummaryWriter.add_scalar` writes them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tests.support.logs import event

NAME = "events.out.tfevents.1790000000.bench"


def tagged(row: Mapping[str, object]) -> dict[str, float]:
    """A row's numbers under the names that the Trainer's integrations give them, the epoch last."""
    return {
        f"eval/{key.removeprefix('eval_')}" if key.startswith("eval_") else f"train/{key}": value
        for key, value in sorted(row.items(), key=lambda item: item[0] == "epoch")
        if key != "step" and isinstance(value, int | float)
    }


def records(row: Mapping[str, float], wall_time: float) -> bytes:
    return b"".join(event(row["step"], tag, value, wall_time) for tag, value in tagged(row).items())


def whole(rows: Sequence[Mapping[str, float]], end: float) -> bytes:
    """The file of a run that logged a row a second until the time `end`."""
    return b"".join(records(row, end - len(rows) + number) for number, row in enumerate(rows, 1))
