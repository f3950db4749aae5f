import math

import pytest

from tsmon.analysis.liveness import status
from tsmon.analysis.liveness.status import EndEvidence
from tsmon.frameworks.table import DEFAULT
from tsmon.model.job import LogEnding
from tsmon.model.run import Best, Patience, Run
from tsmon.model.series import Series


def make_run(state="running", **fields):
    usual = {"step": 400, "max_steps": 1000, "epoch": 4.0, "updated": 1000.0, "steps_per_second": 2.0}
    return Run("run", "/run", state, DEFAULT, **{**usual, **fields})


@pytest.mark.parametrize(
    ("evidence", "fields", "expected"),
    [
        (EndEvidence(saved_step=400), {}, None),
        (EndEvidence(saved_step=900), {"step": 1000}, None),
        (EndEvidence(saved_step=1000), {"step": 1000}, "finished"),
        (EndEvidence(summary_step=400), {}, "stopped"),
        (EndEvidence(summary_step=400), {"max_steps": None}, "finished"),
        (EndEvidence(summary_step=990), {"step": 1000}, "finished"),
        (EndEvidence(saved_step=400, told_to_stop=True), {}, "stopped"),
        (EndEvidence(results_epoch=2.0), {}, None),
        (EndEvidence(results_epoch=5.0), {}, "stopped"),
        (EndEvidence(results_epoch=9.99), {}, "finished"),
        (EndEvidence(results_epoch=math.inf), {}, "finished"),
    ],
)
def test_how_a_run_ended(evidence, fields, expected):
    assert status.end_state(make_run(**fields), evidence) == expected


def test_silence_is_allowed_for_three_writes_and_all_evaluations():
    metrics = {"eval_a_runtime": Series.of([1, 2], [30, 20]), "eval_b_runtime": Series.of([1], [5])}
    assert status.stale_after(make_run(metrics=metrics), 400) == 1235
    assert status.stale_after(make_run(metrics=metrics), 1) == 600
    assert status.stale_after(make_run(metrics=metrics), None) == 3600


def test_the_eta_runs_down_by_no_more_than_one_gap():
    assert [status.eta_seconds(make_run(), now, 50) for now in (1000, 1020, 1500)] == [300, 280, 250]
    assert status.eta_seconds(make_run(step=999), 1020, 50) == 0


@pytest.mark.parametrize(
    "fields",
    [
        {"state": "stopped"},
        {"log_ending": LogEnding("Killed")},
        {"max_steps": None},
        {"steps_per_second": None},
    ],
)
def test_no_eta(fields):
    assert status.eta_seconds(make_run(**fields), 1000, 50) is None


@pytest.mark.parametrize(
    ("best_step", "counter", "used", "reason"),
    [(100, 0, 3, "early_stopping"), (300, 2, 2, "unknown"), (400, 2, 0, "unknown")],
    ids=["counter stuck at 0", "counter ahead", "new best since the save"],
)
def test_early_stopping_patience(best_step, counter, used, reason):
    run = make_run(
        metrics={"eval_loss": Series.of([100, 200, 300, 400], [1, 1, 1, 1])},
        best=Best("eval_loss", "min", "trainer", 1.0, best_step, None, None),
    )
    patience = status.early_stopping_patience(run, Patience(counter, 3), saved_step=300)
    assert (patience, status.stop_reason(patience)) == ((used, 3), reason)
