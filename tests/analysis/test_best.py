import math
from dataclasses import replace

import pytest

from tests.support.curves import make_run, up_to
from tsmon.analysis.best import best_checkpoint, find_best, has_false_zero
from tsmon.analysis.level import recent_value
from tsmon.analysis.metrics import default_metric
from tsmon.frameworks.table import DEFAULT
from tsmon.model.run import Checkpoint, Finding, Run, Saved
from tsmon.model.series import Series

STEPS = (50, 100, 150)
NAN = Finding("nonfinite", "error", "grad_norm", 125, "NaN from step 125")
BROKEN = Run(
    "a",
    "/a",
    "finished",
    DEFAULT,
    metrics={"loss": Series.of(STEPS, (3, 2, 0)), "eval_loss": Series.of(STEPS, (2, 3, math.nan))},
    checkpoints=tuple(Checkpoint(step, f"/a/checkpoint-{step}") for step in STEPS),
    findings=(NAN,),
)
SOLVED = replace(BROKEN, findings=())


def test_a_checkpoint_from_after_a_nan_is_never_the_best():
    assert best_checkpoint(BROKEN, "loss", "min") == Saved(2, 100, "/a/checkpoint-100")
    assert best_checkpoint(BROKEN, "eval_loss", "min").step == 50
    assert best_checkpoint(BROKEN, "absent", "min") is None
    assert best_checkpoint(SOLVED, "loss", "min").step == 150


def test_the_zero_that_hides_a_nan_is_no_last_value():
    assert has_false_zero(BROKEN, "loss")
    assert not has_false_zero(SOLVED, "loss") and recent_value(SOLVED, "loss")[0] == 0
    assert not has_false_zero(BROKEN, "eval_loss") and math.isnan(recent_value(BROKEN, "eval_loss")[0])
    assert not has_false_zero(BROKEN, "absent") and recent_value(BROKEN, "absent")[0] is None


def policy(rewards, saved=()):
    return make_run({"reward": rewards, "eval_loss": {10: -0.1, 20: 0.3}}, saved=saved)


@pytest.mark.parametrize("recorded", [None, -0.1])
def test_a_policy_goes_by_the_level_of_its_reward_and_not_by_a_lucky_row(recorded):
    run = policy([0.1] * 19 + [1] + [0.1] * 20 + [0.6] * 40 + [0.4] * 20, saved=(200, 800, 1000))
    best = find_best(run, recorded, None, 1000)
    assert (best.metric, best.goal, best.value) == ("reward", "max", 0.6)
    assert best.on_disk[:2] == (0.6, 800)
    assert default_metric([run, run]) == "reward"


def test_a_rising_reward_has_no_new_best_with_every_row():
    run = policy([row / 1000 for row in range(1000)])
    assert len({find_best(up_to(run, step), None, None, -1).step for step in range(5000, 9000, 10)}) < 15


def test_a_checkpoint_from_just_after_a_collapse_is_not_the_best():
    run = policy([0.2] * 50 + [0.9] * 28 + [0] * 22, saved=(400, 800))
    collapse = Finding("reward_collapse", "error", "reward", 790, "")
    assert best_checkpoint(replace(run, findings=(collapse,)), "reward", "max").step == 400


def test_a_checkpoint_with_weights_is_preferred():
    assert best_checkpoint(replace(SOLVED, weightless=frozenset({150})), "loss", "min").step == 100
    assert best_checkpoint(replace(SOLVED, weightless=frozenset(STEPS)), "loss", "min").step == 150
