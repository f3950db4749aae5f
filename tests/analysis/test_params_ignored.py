"""`params_ignored`: the logged learning rate after a resume, against the one that was asked for."""

import math

import pytest

from tests.support.findings import diagnose, found

STEPS = range(10, 401, 10)
SCHEDULES = {
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "constant_with_warmup": lambda _: 1,
    "polynomial": lambda done: (1 - done) ** 2,
}


def rates(peak, schedule="linear", warmup=0):
    decay = SCHEDULES[schedule]
    return [peak * (at / warmup if at < warmup else decay((at - warmup) / (400 - warmup))) for at in STEPS]


def resumed(asked, schedule="linear", **more):
    params = {"learning_rate": asked, "lr_scheduler_type": schedule}
    return {"params": {**params, "resume_from_checkpoint": "out/checkpoint-200", **more}, "max_steps": 400}


def test_the_message_gives_both_rates():
    (finding,) = diagnose({"learning_rate": rates(1e-3)}, **resumed(1e-4))
    assert finding[:4] == ("params_ignored", "warning", "learning_rate", 210)
    assert "is set to 1e-4" in finding.message
    assert "from about 1e-3" in finding.message


@pytest.mark.parametrize("schedule", ["linear", "cosine", "constant_with_warmup"])
@pytest.mark.parametrize("warmup", [0, 100])
@pytest.mark.parametrize(("asked", "warnings"), [(5e-4, 1), (1e-3, 0), (2e-3, 1)])
def test_a_lower_and_a_higher_rate_under_each_schedule(schedule, warmup, asked, warnings):
    metrics = {"learning_rate": rates(1e-3, schedule, warmup)}
    assert len(found(metrics, **resumed(asked, schedule, warmup_steps=warmup))) == warnings


def test_an_unknown_schedule_shows_only_a_rate_above_the_one_asked_for():
    metrics = {"learning_rate": rates(1e-3, "polynomial")}
    assert len(found(metrics, **resumed(1e-5, "polynomial"))) == 1
    assert found(metrics, **resumed(2e-3, "polynomial")) == []


def test_a_resume_is_known_from_the_logs_or_from_the_arguments():
    metrics = {"learning_rate": rates(1e-3)}
    assert len(found(metrics, **resumed(1e-4, resume_from_checkpoint="True"))) == 1
    assert len(found(metrics, **resumed(1e-4, resume_from_checkpoint=None), resumes=(210,))) == 1
    assert found(metrics, **resumed(1e-4, resume_from_checkpoint=None)) == []


@pytest.mark.parametrize("asked", [1e-3, 1e-4])  # before and after the new launch has saved its arguments
def test_a_new_rate_that_took_effect(asked):
    assert found({"learning_rate": rates(1e-3)[:20] + rates(1e-4)[20:]}, **resumed(asked)) == []


def test_a_run_that_was_extended_at_the_same_rate():
    first_launch = [1e-3 * (1 - at / 200) for at in STEPS[:20]]
    assert found({"learning_rate": first_launch + rates(1e-3)[20:]}, **resumed(1e-3)) == []


@pytest.mark.parametrize(
    "setting",
    [
        {"mm_projector_lr": 1e-3},
        {"loraplus_lr_ratio": 10},
        {"deepspeed.scheduler.type": "WarmupDecayLR", "deepspeed.scheduler.params.warmup_max_lr": 1e-3},
        {"optim": "adafactor"},
    ],
)
def test_a_rate_that_another_setting_explains(setting):
    assert found({"learning_rate": rates(1e-3)}, **resumed(1e-4, **setting)) == []
