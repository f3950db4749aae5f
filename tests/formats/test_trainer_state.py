"""Seeded properties of the sliced reader, against Python's own parser."""

import json
import math
import random

import pytest

from tsmon.collect.history import HistoryBuilder
from tsmon.formats.json_text import Unfinished
from tsmon.formats.rows import BadFile
from tsmon.formats.trainer_state import END_BYTES, read_header, read_rows

AWKWARD = [None, True, "1.5", "}, {", "\n    }", [{"a": 1}, {"b": [2]}], {"x": 0.5}, math.nan, -math.inf]


def random_state(rng):
    rows, step = [], 0
    for _ in range(rng.choice([0, 1, 5, 300])):
        step = max(step + rng.choice([0, 10, 10, 10, 10, -30]), 0)
        names = rng.choices([["loss", "grad_norm"], ["eval_loss"], ["total_flos"]], [20, 4, 1])[0]
        values = {name: rng.choice(AWKWARD) if rng.random() < 0.1 else rng.random() for name in names}
        rows.append({**values, "epoch": step / 7, "step": step})
    fields = [("global_step", step), ("log_history", rows), ("max_steps", 999), ("more", [[], {"a": []}])]
    rng.shuffle(fields)
    return json.dumps(dict(fields), indent=rng.choice([None, 2, 4])).encode()


def read_in_slices(data, slice_bytes=10**6):
    def read(start, size):
        return data[start : start + size]

    header = read_header(data[:END_BYTES], data[-END_BYTES:], len(data), read)
    builder = HistoryBuilder()
    for rows in read_rows(header.span, len(data), lambda start, size: read(start, min(size, slice_bytes))):
        builder.add_logged(rows)
    return header, builder.freeze()


@pytest.mark.parametrize("seed", range(60))
def test_reading_in_slices_equals_reading_row_by_row(seed):
    rng = random.Random(seed)
    slice_bytes = rng.choice([50, 700, 10**6])
    data = random_state(rng)
    state = json.loads(data)
    expected = HistoryBuilder().freeze()
    for row in state["log_history"]:
        builder = HistoryBuilder(expected)
        builder.add_logged([row])
        expected = builder.freeze()

    header, history = read_in_slices(data, slice_bytes)
    assert header.span is not None
    assert (header.fields.step, header.fields.max_steps) == (state["global_step"], 999)
    assert (history.metrics, history.epochs, history.closed_at) == (
        expected.metrics,
        expected.epochs,
        expected.closed_at,
    )
    assert sorted(map(repr, history.off_curve)) == sorted(map(repr, expected.off_curve))


@pytest.mark.parametrize("seed", range(30))
def test_a_file_cut_anywhere_is_unfinished(seed):
    rng = random.Random(seed)
    data = random_state(rng)
    for _ in range(20):
        with pytest.raises(Unfinished):
            read_in_slices(data[: rng.randrange(len(data))])


@pytest.mark.parametrize("seed", range(30))
def test_a_corrupted_file_is_refused_unless_it_is_still_json(seed):
    rng = random.Random(seed)
    for _ in range(10):
        data = bytearray(random_state(rng))
        data[rng.randrange(len(data))] = rng.choice(b'\0\xff{}[]",:9e-')
        try:
            valid = "log_history" in json.loads(data.decode(errors="replace"))
        except ValueError:
            valid = False
        if valid:
            assert read_in_slices(bytes(data))[0].fields.step >= 0
        else:
            with pytest.raises(BadFile):
                read_in_slices(bytes(data))


def test_metrics_that_are_logged_together_keep_their_steps_once():
    first = HistoryBuilder()
    first.add_logged([{"step": step, "loss": 1 / step, "grad_norm": 2.0, "lr": 0.1} for step in (1, 2, 3)])
    later = HistoryBuilder(first.freeze())
    later.add_logged([{"step": 4, "loss": 0.25, "grad_norm": 2.0}])
    loss, norm, rate = later.freeze().metrics.values()
    assert loss.steps.obj is norm.steps.obj
    assert (list(norm.steps), list(norm.values)) == ([1, 2, 3, 4], [2.0] * 4)
    assert list(rate.steps) == [1, 2, 3]
