import math
from dataclasses import replace

import pytest

from tests.support.curves import curve, make_run
from tests.support.files import restore_real
from tsmon.analysis.comparison.axes import shared_axes
from tsmon.analysis.comparison.params import differing_params
from tsmon.analysis.comparison.ranking import compare
from tsmon.analysis.comparison.verdict import difference
from tsmon.analysis.metrics import default_metric
from tsmon.collect.monitor import read_once
from tsmon.model.run import Best


def scored(name, values, state="running", **fields):
    return make_run({"eval_loss": values}, name, state, every=100, **fields)


def order(result):
    return [entry.name for entry in result.ranking]


def test_the_sweep_has_a_winner_and_one_difference(tmp_path):
    result = compare(read_once([str(restore_real(tmp_path, "sweep"))]).runs)
    assert order(result) == ["lr-1e-2", "lr-1e-3", "lr-1e-4", "lr-1e1"]
    assert result.verdict == "lr-1e-2 wins on best eval_loss: 1.055 against 1.240, one seed each"
    rates = result.params["learning_rate"]
    assert list(result.params) == ["learning_rate"]
    assert [rates[entry.path] for entry in result.ranking] == [0.01, 1e-3, 1e-4, 10]
    assert result.equal_params > 50
    assert not result.warnings


def test_unfinished_runs_are_judged_where_all_have_been():
    result = compare([scored("long", [3, 2.5, 2, 1], "finished"), scored("short", [3, 2.25])])
    assert (order(result), result.ranked_by, result.common) == (["short", "long"], "common", 200)
    assert result.ranking[1][2:8] == (1, 400, 1, 2.5, 200, 2.5)
    assert result.verdict == "short leads on eval_loss at step 200: 2.250 against 2.500, one seed each"


def test_ended_runs_are_judged_by_their_best():
    runs = [scored("steady", [3, 2, 1.5], "finished"), scored("peaked", [3, 1, 4], "stopped")]
    assert order(compare(runs)) == ["peaked", "steady"]
    assert compare(runs, goal="max").ranking[0].best == 4


def test_a_value_is_never_interpolated():
    result = compare([scored("a", {100: 3, 300: 1}), scored("b", {125: 4, 250: 2.5})])
    assert [(e.name, e.at_common, e.common_step) for e in result.ranking] == [("b", 2.5, 250), ("a", 3, 100)]


def test_what_cannot_be_ranked_is_set_aside_and_the_rest_are_ranked():
    runs = [
        scored("a", [2] * 20),
        scored("b", [1] * 15),
        scored("new", [0.5], max_steps=2000),
        scored("short", [0.5], max_steps=120),
        make_run({"loss": [1]}, "mute"),
    ]
    result = compare([*runs, make_run({}, "torn", "unreadable")])
    assert (order(result), result.common) == (["b", "a"], 1500)
    assert {one.name: one.reason for one in result.excluded} == {
        "new": "barely started: its eval_loss reaches only step 100",
        "short": "far shorter than the others: its eval_loss reaches only step 100",
        "mute": "has not logged eval_loss",
        "torn": "could not be read",
    }


def test_a_new_run_can_be_compared_with_one_old_one():
    assert order(compare([scored("old", [2] * 50, "finished"), scored("new", [1])])) == ["new", "old"]


def test_a_run_that_evaluates_only_later_is_set_aside():
    result = compare([scored("a", [3, 2]), scored("b", [3, 2, 1]), scored("late", {900: 0.1}, "finished")])
    assert (result.common, [one.name for one in result.excluded]) == (200, ["late"])


def test_the_common_point_follows_the_axis():
    small = scored(
        "small", [4, 3, 2, 1], axes={"epoch": curve({0: 0, 400: 2})}, params={"effective_batch_size": 8}
    )
    large = scored(
        "large", [3.5, 2.5, 1.5], axes={"epoch": curve({0: 0, 300: 3})}, params={"effective_batch_size": 16}
    )
    by_step, by_epoch = compare([small, large]), compare([small, large, scored("bare", [1])], axis="epoch")
    assert order(by_step) == ["large", "small"]
    assert by_step.warnings == (
        "effective batch sizes differ (8 to 16), so steps are unequal; compare by epoch",
    )
    assert [(entry.name, entry.at_common) for entry in by_epoch.ranking] == [("small", 1), ("large", 2.5)]
    assert (by_epoch.common, by_epoch.warnings, by_epoch.excluded[0].reason) == (2, (), "has no epoch axis")
    assert shared_axes([small, large, make_run({})]) == ["step", "epoch"]
    assert shared_axes([small, scored("bare", [1])]) == ["step"]


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("goal", ["min", "max"])
@pytest.mark.parametrize("state", ["running", "finished"])
def test_a_non_finite_value_never_wins(bad, goal, state):
    runs = [scored("bad", [bad, bad], state), scored("good", [9, 9], state)]
    assert order(compare(runs, goal=goal)) == ["good", "bad"]
    assert compare(runs[:1], goal=goal).verdict.startswith("no run has a usable eval_loss")


@pytest.mark.parametrize("state", ["running", "finished"])
def test_the_zero_that_hides_a_nan_never_wins(tmp_path, state):
    paths = [str(restore_real(tmp_path, name)) for name in ("nan/filtered", "plain")]
    result = compare([replace(run, state=state) for run in read_once(paths).runs], "loss")
    assert order(result)[0].endswith("plain")
    assert result.ranking[1].best > 1
    assert "is a fault" in result.warnings[0]


def test_a_tiny_gap_is_too_close_and_one_run_is_no_comparison():
    close = compare([scored("a", [1.50001]), scored("b", [1.50002])])
    assert close.outcome == ("too_close", None, ("a", "b"))
    assert close.verdict.endswith("1.50001 and 1.50002, one seed each")
    alone = compare([scored("a", [1.5])])
    assert (alone.outcome.kind, alone.verdict) == (
        "incomparable",
        "only a can be ranked on eval_loss at step 100: 1.500",
    )
    assert compare([]).verdict == "no run can be ranked on loss"


def test_default_metric():
    def run(*names, best=None):
        return make_run(
            {name: [1] for name in names}, best=best and Best(best, "max", "trainer", 1, 10, None, None)
        )

    f1, wer = (run("loss", "eval_loss", "eval_f1", "eval_wer", best=name) for name in ("eval_f1", "eval_wer"))
    assert default_metric([f1, f1, run("loss")]) == "eval_f1"
    assert default_metric([f1, wer]) == "eval_loss"
    assert default_metric([run("loss", "reward")] * 2) == "reward"
    assert default_metric([f1, run("loss")]) == "loss"


def test_only_known_and_meaningful_parameters_differ():
    runs = [
        make_run({}, "a", params={"seed": 1, "lr": 0.1, "output_dir": "a", "new_option": True}),
        make_run({}, "b", params={"seed": 1, "lr": 0.2, "output_dir": "b"}),
        make_run({}, "c"),
    ]
    assert differing_params(runs) == {"lr": {"/runs/a": 0.1, "/runs/b": 0.2, "/runs/c": None}}


def test_runs_with_equal_names_keep_their_own_parameters():
    outer, inner = scored("out", [2], params={"lr": 0.1}), scored("out", [1], params={"lr": 0.2})
    result = compare([outer, replace(inner, path="/runs/out/out")])
    assert result.params == {"lr": {"/runs/out": 0.1, "/runs/out/out": 0.2}}


def test_an_adapter_differs_from_full_training():
    lora = make_run({}, "lora", params={"adapter.peft_type": "LORA", "adapter.r": 8})
    full = make_run({}, "full", params={"model.model_type": "llama"})
    assert differing_params([lora, full]) == {"adapter.peft_type": {"/runs/lora": "LORA", "/runs/full": None}}
    assert differing_params([lora, make_run({}, "unknown", params={"seed": 1})]) == {}


@pytest.mark.parametrize(
    ("value", "baseline", "text"),
    [
        (2.301, 2.187, "+5.2%"),
        (0.5, 1, "-50.0%"),
        (1.0001, 1, "+0.010%"),
        (23, 1, "x23"),
        (-0.5, -1, "+0.500"),
        (1, 0, "+1"),
        (1, 1, "="),
        (math.nan, 1, ""),
        (1, None, ""),
    ],
)
def test_difference_from_the_baseline(value, baseline, text):
    assert difference(value, baseline) == text
