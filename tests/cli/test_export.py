import csv
import io
import json
import math
import random
import re
import struct
from collections import Counter

import pytest

from tests.support.cli import strict_json
from tests.support.files import CORPUS, REAL, SAMPLES, needs_corpus, needs_samples, write_state
from tsmon.present.records import timestamp


def rows_of(result):
    return list(csv.DictReader(io.StringIO(result.out)))


def logged(row, prefix=""):
    """A row's numbers, found with no help from tsmon."""
    for key, value in row.items():
        if isinstance(value, dict):
            yield from logged(value, f"{prefix}{key}/")
        elif type(value) in (int, float) and f"{prefix}{key}" not in ("step", "epoch"):
            yield f"{prefix}{key}", float(value)


@pytest.mark.parametrize(
    ("root", "least"),
    [
        (REAL, 50),
        pytest.param(SAMPLES, 5, marks=needs_samples),
        pytest.param(CORPUS, 200, marks=needs_corpus),
    ],
)
def test_every_state_file_equals_what_json_reads(tsmon, root, least):
    expected = {}
    for path in root.rglob("trainer_state.json"):
        try:
            history = json.loads(path.read_bytes())["log_history"]
        except ValueError:
            continue
        expected[path] = Counter(
            (name, row.get("step"), repr(value), row.get("epoch"))
            for row in history
            for name, value in logged(row)
        )
    assert len(expected) >= least
    for path, numbers in expected.items():
        result = tsmon("export", path)
        exported = Counter(
            (
                row["metric"],
                int(row["step"]) if row["step"] else None,
                repr(float(row["value"])),
                float(row["epoch"]) if row["epoch"] else None,
            )
            for row in rows_of(result)
        )
        assert (result.code, exported - numbers, numbers - exported) == (0, {}, {}), path


def test_both_formats_line_by_line(tsmon, tmp_path):
    rows = [
        {"step": 1, "epoch": 0.5, "loss": -0.1, "flag": True, "text": "hi", "f1": {"a": math.inf}},
        {"step": 2, "loss": math.nan},
        {"step": 2, "epoch": 1.0, "train_loss": 0.30000000000000004, "train_runtime": 3.0},
        {"predict_loss": -math.inf},
    ]
    write_state(tmp_path / "a", rows, max_steps=2)
    wanted = ["-m", "loss", "-m", "f1/a", "-m", "train_loss", "-m", "predict_loss"]
    assert tsmon("export", *wanted).out.splitlines() == [
        "run,metric,step,value,epoch,time",
        "a,f1/a,1,Infinity,0.5,",
        "a,loss,1,-0.1,0.5,",
        "a,loss,2,NaN,,",
        "a,train_loss,2,0.30000000000000004,1.0,",
        "a,predict_loss,,-Infinity,,",
    ]
    objects = [strict_json(line) for line in tsmon("export", "--format", "jsonl").out.splitlines()]
    assert {tuple(one) for one in objects} == {("run", "metric", "step", "value", "epoch", "time")}
    assert [tuple(one.values()) for one in objects if "loss" in one["metric"]] == [
        ("a", "loss", 1, -0.1, 0.5, None),
        ("a", "loss", 2, "NaN", None, None),
        ("a", "train_loss", 2, 0.30000000000000004, 1.0, None),
        ("a", "predict_loss", None, "-Infinity", None, None),
    ]
    assert len(objects) == 6


def test_any_double_survives_across_batches(tsmon, tmp_path):
    count = 21_000  # more lines than are written at once
    values = [*struct.unpack(f"{count}d", random.Random(1).randbytes(8 * count)), -0.0, 5e-324, math.nan]
    write_state(tmp_path, [{"step": step, "x": value} for step, value in enumerate(values)])
    assert [repr(float(row["value"])) for row in rows_of(tsmon("export"))] == list(map(repr, values))


def test_names_stay_text_in_a_spreadsheet(tsmon, tmp_path):
    names = ["=1+1", "+x", "-x", "@SUM(A1)", " =x", "\t=x", 'a,"b"', "a;=b", "a\nb", "{0}"]
    write_state(tmp_path / "=run", [{"step": 1, **dict.fromkeys(names, -1.5)}])
    result = tsmon("export")
    assert {(row["run"], row["value"]) for row in rows_of(result)} == {("'=run", "-1.5")}
    cells = {"'=1+1", "'+x", "'-x", "'@SUM(A1)", "' =x", "\\x09=x", 'a,"b"', "a;=b", "a\\x0ab", "{0}"}
    assert {row["metric"] for row in rows_of(result)} == cells
    assert '"a;=b"' in result.out
    exact = tsmon("export", "--format", "jsonl").out.splitlines()
    assert {strict_json(line)["metric"] for line in exact} == set(names)


def test_a_time_is_given_only_where_one_was_logged(tsmon, real):
    times = [row["time"] for row in rows_of(tsmon("export", real / "plain", "-m", "loss"))]
    assert times == sorted(times) and len(times) == 60
    assert all(re.fullmatch(r"20\d\d-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z", time) for time in times)
    assert {row["time"] for row in rows_of(tsmon("export", real / "restarted"))} == {""}


def test_times():
    assert timestamp(1772359338.25, precise=True) == "2026-03-01T10:02:18.250000Z"
    assert [timestamp(time) for time in (None, math.nan, math.inf, 1e300)] == [None] * 4
