"""A loss that rose: whether it is on its way back, lost ground for good, or only met harder data."""

import math
import random

import pytest

from tests.support.curves import healthy
from tests.support.findings import diagnose, ever, found

LONG = {"max_steps": 100_000}


def spiked(decay, noise=0.02, left=0, every=1, steps=400):
    """A loss near 1.2 that gains 4 at step 200, and then loses all of that but `left`."""
    rng = random.Random(0)

    def at(step):
        jump = left + (4 - left) * math.exp((200 - step) / decay) if step >= 200 else 0
        return (1 + 2 / (1 + step / 20) + jump) * rng.lognormvariate(0, noise)

    return [at(step) for step in range(every, steps, every)]


@pytest.mark.parametrize(("decay", "noise", "every"), [(30, 0.02, 1), (100, 0.1, 1), (60, 0.05, 10)])
def test_a_spike_that_is_falling_back_is_never_an_error(decay, noise, every):
    metrics = {"loss": spiked(decay, noise, every=every, steps=700)}
    assert {f[1] for f in ever(metrics, every=every, **LONG)} == {"warning"}
    assert [f[0] for f in found(metrics, every=every, **LONG)] == ["spike"]


def test_a_spike_is_told_while_it_falls_back():
    (finding,) = diagnose({"loss": spiked(30)[:225]}, every=1, saved=(100,), **LONG)
    assert finding[:4] == ("spike", "warning", "loss", 200)
    assert "is falling back" in finding.message
    assert finding.message.endswith("is checkpoint-100.")


def test_a_loss_that_fell_part_of_the_way_and_turned_up_again_is_not_said_to_be_back():
    fall, turn = [9 - row / 2.7 for row in range(21)], [1.7 + row / 12 for row in range(11)]
    loss = [1 + 2 / (1 + row) for row in range(100)] + fall + turn
    (finding,) = diagnose({"loss": loss}, **LONG)
    assert finding.kind == "diverged"


def test_a_fall_that_stops_far_above_the_level_becomes_an_error():
    assert found({"loss": spiked(10, left=3)}, every=1, **LONG) == [("diverged", "error", "loss", 200)]


@pytest.mark.parametrize("state", ["running", "finished"])
def test_a_spike_that_never_returns_to_its_level_is_not_said_to_be_back(state):
    (finding,) = diagnose({"loss": spiked(5, left=0.7)}, every=1, state=state, saved=(100, 300))
    assert finding[:4] == ("diverged", "warning", "loss", 200)
    assert "has not come back" in finding.message
    assert finding.message.endswith("is checkpoint-100.")


@pytest.mark.parametrize(
    ("loss", "every"),
    [([0.69 - row / 130 for row in range(18)] + [0.88, 0.9] * 11, 10), ([1.3, 1.1, 1.7, 1.9, 1.8], 500)],
)
def test_a_run_that_ends_worse_than_it_began(loss, every):
    (finding,) = diagnose({"loss": loss}, every=every, state="finished")[:1]
    assert finding[:2] == ("diverged", "warning")
    assert "worse than it began" in finding.message


def test_a_small_rise_and_waves_of_harder_data_are_no_setback():
    assert ever({"loss": healthy()[:150] + [1.15 * value for value in healthy()[150:]]}) == []
    waves = [1.2 - row / 2000 + 0.3 * math.sin(row / 9) for row in range(190)]
    assert found({"loss": waves}, state="finished") == []


def test_a_loss_that_doubles_while_evaluation_holds_is_no_error():
    loss = healthy()[:100] + [3 * value for value in healthy()[100:]]

    def kinds(later):
        return [f[:2] for f in found({"loss": loss, "eval_loss": {500: 1.4, 1000: 1.1, **later}})]

    assert ("diverged", "error") in kinds({2000: 3})
    assert kinds({2000: 1.05}) == [("diverged", "warning")]
    assert ("diverged", "error") in kinds({1010: 1.1})  # too soon to have shown the harm
