"""What one trainer's habits and names must not do to the runs of another."""

from math import nan

import pytest

from tsmon.analysis.comparison.comparability import why_incomparable
from tsmon.analysis.comparison.params import differing_params
from tsmon.analysis.findings.diagnosis import Diagnosis
from tsmon.analysis.liveness.evidence import Evidence, liveness
from tsmon.analysis.liveness.status import Rhythm
from tsmon.frameworks.table import DEFAULT, framework_for
from tsmon.model.job import Failure
from tsmon.model.run import Run
from tsmon.model.series import Series

FALLING = [1 / row for row in range(1, 13)]
RISING = [row * row / 10 for row in range(1, 41)]


def run_of(writer, curves, name="a", state="running", **fields):
    framework = DEFAULT if writer == "transformers" else framework_for(writer, "step", tuple(curves))
    metrics = {key: Series.of(range(1, len(values) + 1), values) for key, values in curves.items()}
    return Run(name, f"/{name}", state, framework, metrics=metrics, **fields)


def found(run, kind):
    return [one.severity for one in Diagnosis().update(run) if one.kind == kind]


@pytest.mark.parametrize(
    ("curves", "wanted"),
    [
        ({"val_loss": [nan, nan, 0.9, nan, nan, 0.8, nan, nan, 0.7, nan]}, []),
        ({"val_loss": [nan, nan, nan, nan]}, []),
        ({"val_loss": [0.9, nan, nan, nan]}, []),
        ({"val_loss": [0.9, 0.8, 0.7, nan]}, ["error"]),
        ({"loss": [*FALLING, nan, *FALLING, nan]}, ["note"]),
        ({"loss": [*FALLING, nan, *FALLING, nan, nan, nan]}, ["error"]),
        ({"loss": [0.9, nan]}, ["error"]),
        ({"loss": [nan, nan, nan]}, ["error"]),
    ],
)
def test_a_nan_may_stand_for_no_measurement(curves, wanted):
    assert found(run_of("csv", {"loss": FALLING, **curves}), "nonfinite") == wanted


@pytest.mark.parametrize(
    ("writer", "others", "wanted"),
    [
        ("lightning", (), ["error"]),
        ("console", (), ["warning"]),
        ("csv", ("score",), ["warning"]),
        ("csv", ("epsilon", "score"), []),
    ],
)
def test_a_rising_loss_is_an_error_only_where_it_is_known_to_be_one(writer, others, wanted):
    run = run_of(writer, dict.fromkeys(("loss", *others), RISING), state="finished")
    assert found(run, "diverged") == wanted


@pytest.mark.parametrize(
    ("silence", "evidence", "wanted"),
    [
        (5, Evidence("gone"), ("finished", False)),
        (5, Evidence("gone", failure=Failure("killed", "process", "killed")), ("stale", False)),
        (9000, Evidence("alive"), ("running", False)),
        (50, Evidence(), ("finished", True)),
        (70, Evidence(), ("finished", False)),
    ],
)
def test_a_guessed_ending_yields_to_what_is_seen(silence, evidence, wanted):
    run = run_of("console", {"loss": FALLING}, state="finished", end_is_guessed=True, updated=1000.0)
    live = liveness(run, 1000 + silence, Rhythm(3, 60, 600, 3600, 20), evidence)
    assert (live.state, live.closing) == wanted


@pytest.mark.parametrize(("writer", "is_own"), [("transformers", False), ("ultralytics", True)])
def test_a_record_speaks_only_for_its_own_parameters(writer, is_own):
    runs = [
        run_of(writer, {"eval_loss": FALLING}, name, params={"project": name, "data": name}) for name in "ab"
    ]
    assert ("project" not in differing_params(runs)) == is_own
    assert bool(why_incomparable(runs, "eval_loss")) == is_own
