"""`not_learning`, and what is said of a run with no findings."""

import random

import pytest

from tests.support.curves import healthy, make_run
from tests.support.findings import diagnose, ever, found
from tsmon.analysis.findings.coverage import coverage

EARLY = {"max_steps": 100_000}


def flat(level, rows=100, noise=0.05):
    rng = random.Random(1)
    return [rng.gauss(level, noise) for _ in range(rows)]


def said(metrics, **fields):
    (finding,) = diagnose(metrics, **fields)
    assert finding[:2] == ("not_learning", "warning")
    return finding.message


@pytest.mark.parametrize(
    ("metrics", "words"),
    [
        ({"loss": flat(2, 5), "learning_rate": [0] * 5}, "learning_rate has been 0 from step 10 to 50"),
        ({"loss": flat(2, 5), "grad_norm": [0] * 5}, "no gradient"),
        ({"loss": [0.6931] * 5, "rewards/margins": [0] * 5}, "loss has been ln 2"),
        ({"reward": [2] * 5, "reward_std": [0] * 5, "grad_norm": [0] * 5}, "the same reward, about 2,"),
        ({"reward": flat(0.3, 5), "frac_reward_zero_std": [0.1] * 5, "grad_norm": [0] * 5}, "no gradient"),
        (
            {"loss": flat(3, 5), "eval_accuracy": [0.9] * 3, "eval_auc": [0.5, 0.52, 0.49]},
            "all 3 evaluations",
        ),
    ],
)
def test_a_cause_that_the_log_shows_is_named_within_five_rows(metrics, words):
    assert words in said(metrics, **EARLY)


def test_a_few_rows_of_zero_loss_are_enough_when_each_covers_many_steps():
    assert "exactly 0 from step 500 to 1000" in said({"loss": [0, 0]}, every=500, **EARLY)
    assert found({"loss": [0] * 4}, every=1, **EARLY) == []


@pytest.mark.parametrize("every", [1, 5])
def test_a_run_of_just_fifty_steps_is_judged(every):
    loss = [1, 1.01] * (25 // every)
    assert "has not fallen" in said({"loss": loss}, every=every, state="finished")


def test_a_rate_that_reached_zero_midway_names_the_last_checkpoint():
    metrics = {"loss": healthy(60) + flat(1, 40, 0.03), "learning_rate": [1e-4] * 60 + [0] * 40}
    assert said(metrics, saved=(500, 900)).endswith("is checkpoint-500.")


@pytest.mark.parametrize(
    "metrics",
    [
        {"loss": healthy(), "learning_rate": [0] * 12 + [1e-4] * 188},  # fp16 skips the first steps
        {"loss": healthy(), "learning_rate": [1e-4] * 190 + [0] * 10},  # the last rates round to 0
        {
            "reward": [0.2, 0.6] + [1] * 98,
            "reward_std": [0.3] * 2 + [0] * 98,
            "grad_norm": [1] * 2 + [0] * 98,
        },
        {"reward": flat(0.9, 30), "frac_reward_zero_std": [0.9] * 30, "grad_norm": [0] * 30},
        {"loss": healthy(), "eval_accuracy": [1] * 9},
        {"loss": healthy(), "eval_accuracy": [0.85] * 9, "eval_loss": healthy(9)},
    ],
)
def test_zeros_and_constants_of_sound_runs(metrics):
    assert ever(metrics, every=1, **EARLY) == []


def test_a_logged_zero_is_not_believed_where_the_loss_falls():
    assert found({"loss": healthy(), "learning_rate": [0] * 200, "grad_norm": [0] * 200}) == []


def test_variance_that_ends_below_what_was_once_reached():
    metrics = {"reward": [1, 1.4, 1.2, 1.1] * 5 + [1] * 20, "reward_std": [0.3] * 20 + [0] * 20}
    assert "about 1, from step 210 to 400" in said(metrics, **EARLY)


@pytest.mark.parametrize("level", [-3, 0.3, 0.77, 40])
def test_a_reward_that_never_rises_is_told_from_halfway(level):
    metrics = {"reward": flat(level)}
    assert "reward has not risen from step 1 to 100" in said(metrics, every=1, max_steps=200)
    assert found(metrics, every=1, max_steps=300) == []


@pytest.mark.parametrize(
    "metrics",
    [
        {"reward": [value + row / 1000 for row, value in enumerate(flat(0.3))]},
        {"reward": [0, 0.1, *flat(0.4, 98)]},
        {"reward": flat(0.88, noise=0.03)},
        {"reward": [5, 4.5, 4, 5] * 25},
        {"reward": flat(0.3), "eval_reward": {500: 0.3, 1000: 0.36}},
    ],
)
def test_a_reward_that_rose_or_is_near_its_maximum(metrics):
    assert found(metrics, state="finished") == []


def test_a_preference_loss_that_hovers_at_ln_2():
    assert "that is ln 2" in said({"loss": flat(0.693, noise=0.005), "rewards/margins": flat(0)})


def test_a_flat_loss_of_a_few_rows_is_told_late_in_the_run():
    metrics = {"loss": [2.31, 2.33, 2.3, 2.32]}
    assert "has not fallen from step 500 to 2000" in said(metrics, every=500, max_steps=2100)
    assert found(metrics, every=500, max_steps=10_000) == []


@pytest.mark.parametrize(
    ("metrics", "every"),
    [
        ({"loss": [2.31, 2.25, 2.22]}, 500),
        ({"loss": [2.31, 2.33, 2.3], "eval_loss": [2.4, 2.3, 2.2]}, 500),
        ({"loss": [2.31, 2.33, 2.3], "eval_f1": [0.4, 0.5, 0.6]}, 500),
        ({"loss": [2.3, 1.7, 2.9, 2.2]}, 20),
        ({"loss": [2.31, 2.33, 2.3]}, 1),
    ],
)
def test_a_few_rows_that_show_progress_or_could_hide_it(metrics, every):
    assert found(metrics, every=every, state="finished") == []


@pytest.mark.parametrize(
    "scores",
    [
        {"eval_loss": [0.75, 0.7, 0.692, 0.694], "eval_accuracy": [0.48, 0.5, 0.52, 0.51]},
        {"eval_loss": [1.8, 1.65, 1.61, 1.608], "eval_accuracy": [0.17, 0.2, 0.19, 0.21]},
        {"eval_loss": [0.7, 0.64, 0.62, 0.61], "eval_matthews_correlation": [0.05, -0.03, 0, 0.01]},
        {"eval_roc_auc": [0.45, 0.53, 0.49, 0.51]},
    ],
)
@pytest.mark.parametrize("loss", [{}, {"loss": [2.5, 2, 1.8, 1.7]}])
def test_a_classifier_at_chance(scores, loss):
    assert "hardly better than a guess" in said(loss | scores, every=100)
    assert found(loss | scores, every=100, max_steps=1000) == []


@pytest.mark.parametrize(
    "scores",
    [
        {"eval_loss": [1.1, 0.8, 0.694, 0.693], "eval_accuracy": [0.4, 0.6, 0.71, 0.72]},
        {"eval_loss": [1.5, 1.3, 1.25, 1.24], "eval_accuracy": [0.4, 0.45, 0.5, 0.51]},
        {"eval_loss": [0.7, 0.693, 0.693, 0.4], "eval_accuracy": [0.5, 0.51, 0.5, 0.8]},
    ],
)
def test_a_loss_of_ln_k_or_an_accuracy_of_one_in_k_is_not_enough(scores):
    assert found(scores, every=100, state="finished") == []


def test_a_classifier_at_chance_is_told_as_early_as_a_flat_loss():
    scores = {"eval_loss": {200: 0.7, 400: 0.694}, "eval_accuracy": {200: 0.5, 400: 0.51}}
    assert "a guess since step 200" in said({"loss": healthy(40), **scores}, max_steps=1000)


def test_a_loss_that_settles_on_that_of_a_guess():
    assert "which is ln 3" in said({"loss": [1.4, 1.25, 1.15, *flat(1.0986, 27, 0.005)]})
    assert found({"loss": [6, 4, 3, 2, 1.5, *flat(1.0986, 25, 0.005)]}) == []


def test_a_preference_margin_that_stays_below_zero():
    metrics = {"loss": healthy(40), "rewards/margins": flat(0.3, 18) + flat(-0.35, 22)}
    message = said(metrics, saved=(100, 300))
    assert message.startswith("rewards/margins has been below 0 since step 190")
    assert message.endswith("is checkpoint-100.")


@pytest.mark.parametrize(
    "margin", [[row / 100 - 0.5 for row in range(40)], flat(0.3, 30) + [-0.3] * 3 + flat(0.3, 7), flat(0, 40)]
)
def test_a_margin_that_rises_dips_or_is_only_noise(margin):
    assert ever({"loss": healthy(40), "rewards/margins": margin}) == []


@pytest.mark.parametrize(
    ("metrics", "max_steps", "expected"),
    [
        ({"eval_f1": [1]}, 10, (False, "not judged: it logs no training loss or reward")),
        ({"loss": [2, 1]}, 20, (False, "too short to judge: 2 rows of loss")),
        (
            {"loss": healthy(20), "eval_loss": [2, 1.5, 1]},
            200,
            (True, "checked NaN, spikes, divergence, overfitting and progress"),
        ),
        (
            {"reward": flat(1, 20), "kl": [0]},
            10_000,
            (True, "checked NaN, reward collapse and KL; too early to judge progress"),
        ),
    ],
)
def test_what_was_checked(metrics, max_steps, expected):
    assert coverage(make_run(metrics, max_steps=max_steps)) == expected
