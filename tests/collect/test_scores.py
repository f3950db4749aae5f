"""The scores that a script saves after training, in files of their own."""

import json

import pytest

from tests.support.files import history, write_state
from tests.support.live import read_run


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("test_results.json", {"test_f1": 0.8, "test_samples": 9}, {"test_f1": 0.8}),
        ("predict_results.json", {"predict_bleu-4": 31.0}, {"predict_bleu-4": 31.0}),
        ("test_results.json", {"eval_loss": 0.1}, {"test_loss": 0.1}),  # it must not become the run's best
        ("test_results.json", {"test_f1": 0.8, "epoch": 77}, {}),  # of another training
        ("test_results.json", [1, 2], {}),
    ],
)
def test_a_test_sets_scores_are_read_and_stay_off_the_curves(tmp_path, name, values, expected):
    write_state(tmp_path, history(100), max_steps=100)
    (tmp_path / name).write_text(json.dumps(values))
    run = read_run(tmp_path)
    assert {one.metric: one.value for one in run.off_curve} == expected
    assert not run.findings and run.best.value == history(100)[-1]["eval_loss"]
