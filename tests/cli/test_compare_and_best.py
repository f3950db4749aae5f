import os
import pickle
import shutil
from argparse import Namespace

import pytest
from markdown_it import MarkdownIt

from tests.support.files import history, restore_real, write_checkpoint, write_state
from tests.support.pickles import torch_zip
from tests.support.weights import safetensors, sharded, with_weights, write_files


def scored(run, scores, saved, metric="eval_loss", **fields):
    """A run evaluated every 50 steps, with checkpoints at the steps in `saved`."""
    rows = [{"step": 50 * index, metric: score} for index, score in enumerate(scores, 1)]
    for step in saved:
        write_checkpoint(run, step, rows[: step // 50], **fields)
    with_weights(run)


def test_the_sweep_has_a_winner_and_one_difference(tsmon, real):
    result = tsmon("compare", real / "sweep", "--json").json
    assert (result["verdict"]["kind"], result["verdict"]["winner"], result["groups"]) == (
        "wins",
        "lr-1e-2",
        [],
    )
    assert [result[key] for key in ("metric", "goal", "ranked_by")] == ["eval_loss", "min", "best"]
    assert (result["common"], result["excluded"]) == ({"axis": "step", "value": 300}, [])
    assert [entry["name"] for entry in result["ranking"]] == ["lr-1e-2", "lr-1e-3", "lr-1e-4", "lr-1e1"]
    value = pytest.approx(1.0546, abs=1e-4)
    assert result["ranking"][0] == {
        "name": "lr-1e-2",
        "path": str(real / "sweep" / "lr-1e-2"),
        "best": value,
        "best_step": 300,
        "last": value,
        "at_common": value,
        "score": value,
        "findings": [],
        "outlook": None,
    }
    rates = {"lr-1e-2": 0.01, "lr-1e-3": 0.001, "lr-1e-4": 0.0001, "lr-1e1": 10}
    assert result["params"] == {"learning_rate": rates}
    text = tsmon("compare", real / "sweep").out
    assert text.startswith("lr-1e-2 wins on best eval_loss") and "learning_rate" in text


def test_unfinished_runs_meet_at_the_common_point(tsmon, tmp_path):
    write_checkpoint(tmp_path / "long", 400)
    write_checkpoint(tmp_path / "short", 120, history(120, scale=0.9))
    write_checkpoint(tmp_path / "new", 20)
    result = tsmon("compare", "--json").json
    assert (result["ranked_by"], result["common"]["value"]) == ("common", 100)
    assert [(entry["name"], round(entry["at_common"], 6)) for entry in result["ranking"]] == [
        ("short", 1.9),
        ("long", 2.1),
    ]
    assert result["excluded"] == [{"name": "new", "reason": "has not logged eval_loss"}]
    assert tsmon("compare", "--max", "--json").json["ranking"][0]["name"] == "long"
    assert tsmon("compare", "--x", "epoch", "--json").json["common"] == {"axis": "epoch", "value": 1.0}
    text = tsmon("compare").out
    assert "at step 100" in text and "+10.5%" in text and "set aside: new has not logged eval_loss" in text
    assert tsmon("compare", "--x", "tokens") == (2, "", "tsmon: no run has logged what --x tokens needs\n")


def test_a_run_inside_one_of_the_same_name_keeps_its_own_parameters(tsmon, tmp_path):
    write_checkpoint(tmp_path / "out", 100, trial_params={"optimiser": "outer"})
    write_checkpoint(tmp_path / "out" / "out", 100, trial_params={"optimiser": "inner"})
    assert {"outer", "inner"} <= set(tsmon("compare", tmp_path / "out").out.split())


@pytest.mark.parametrize(
    "name", ["a|b", "*a* __b__ ~~c~~", "[x](y) <b>&amp;", "`a`\\", "# title", "1. one", "- item", "a_b_c"]
)
def test_markdown_renders_names_as_they_are(tsmon, tmp_path, name):
    write_checkpoint(tmp_path / name, 100, history(100, scale=0.5), trial_params={name: name})
    write_checkpoint(tmp_path / "other", 100, trial_params={name: "plain"})
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(tsmon("compare", "--markdown").out)
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inline for child in children} == {"text"}
    texts = ["".join(child.content for child in children) for children in inline]
    assert tokens[0].type == "paragraph_open" and texts[0].startswith(f"{name} leads on eval_loss")
    assert texts.count(name) >= 3  # in the ranking, and in the parameters as a run and as a value


def test_best_names_nothing_of_a_sweep_that_was_copied_without_weights(tsmon, tmp_path):
    sweep = restore_real(tmp_path, "sweep")
    result = tsmon("best")
    assert result[:2] == (1, "") and "at step 300 of sweep/lr-1e-2, has no whole model weights" in result.err
    assert tsmon("best", with_weights(sweep), "--exact") == (0, f"{sweep}/lr-1e-2/checkpoint-300\n", "")


def named_in_json(tsmon):
    best = tsmon("ls", "--json").json["runs"][0]["best"]
    return best["checkpoint"], best["on_disk"] and best["on_disk"]["checkpoint"]


def test_a_checkpoint_that_lacks_a_shard_is_named_nowhere(tsmon, tmp_path):
    scored(tmp_path / "a", [2.0, 1.0], saved=[50, 100])
    (tmp_path / "a/checkpoint-100/model.safetensors").unlink()
    write_files(tmp_path / "a/checkpoint-100", sharded() | {"model-00003-of-00003.safetensors": None})
    assert tsmon("best").out == f"{tmp_path}/a/checkpoint-50\n"
    assert named_in_json(tsmon) == (None, f"{tmp_path}/a/checkpoint-50")


def write_arguments(folder, **arguments):
    write_files(folder, {"training_args.bin": torch_zip(pickle.dumps(Namespace(**arguments), 2))})


@pytest.mark.parametrize(
    ("arguments", "age", "step"),
    [
        ({"load_best_model_at_end": True}, 0, 100),
        ({"load_best_model_at_end": False}, 0, 150),
        ({"load_best_model_at_end": True}, 86400, None),  # an earlier training left these weights
        ({"load_best_model_at_end": True, "save_strategy": "steps", "save_steps": 150}, 0, None),
        ({}, 0, None),
    ],
)
def test_best_finds_the_model_in_a_runs_own_directory(tsmon, tmp_path, arguments, age, step):
    rows = [{"step": step, "eval_loss": loss} for step, loss in ((50, 3.0), (100, 1.0), (150, 2.0))]
    written = write_state(tmp_path / "a", rows, 1_700_000_000, max_steps=150, best_metric=1.0).stat().st_mtime
    write_arguments(tmp_path / "a", **arguments)
    write_files(tmp_path / "a", {"model.safetensors": safetensors()})
    os.utime(tmp_path / "a/model.safetensors", (written - age, written - age))
    path = step and str(tmp_path / "a")
    assert (tsmon("best").out.strip() or None) == path
    assert named_in_json(tsmon) == (path if step == 100 else None, path)


def test_the_final_model_is_not_the_best_if_a_resume_could_not_find_that(tsmon, tmp_path):
    rows = [{"step": step, "eval_loss": loss} for step, loss in ((50, 1.0), (100, 2.0), (150, 3.0))]
    for folder, count in ((tmp_path / "a/checkpoint-100", 2), (tmp_path / "a", 3)):
        write_state(folder, rows[:count], max_steps=150, best_metric=1.0)
        write_arguments(folder, load_best_model_at_end=True)
        write_files(folder, {"model.safetensors": safetensors()})
    assert tsmon("best").out == f"{tmp_path}/a/checkpoint-100\n"
    assert tsmon("best", "--exact")[:2] == (1, "")


def test_a_direction_that_contradicts_the_name_gives_no_best_until_it_is_settled(tsmon, tmp_path):
    scored(tmp_path / "a", [0.9, 0.2, 0.3], saved=[50, 100, 150], metric="eval_wer", best_metric=0.9)
    write_arguments(tmp_path / "a/checkpoint-150", metric_for_best_model="wer", greater_is_better=True)
    result = tsmon("best")
    assert result[:2] == (2, "") and "took a higher eval_wer as better" in result.err
    assert named_in_json(tsmon) == (None, None)
    assert tsmon("best", "--min").out == f"{tmp_path}/a/checkpoint-100\n"
    assert tsmon("best", "--max").out == f"{tmp_path}/a/checkpoint-50\n"


def test_best_declines_where_compare_does(tsmon, tmp_path):
    scored(tmp_path / "sft", [2.0], saved=[50])
    rows = [{"step": 50, "loss": 0.6, "rewards/margins": 0.1, "rewards/chosen": 0.1, "eval_loss": 0.5}]
    with_weights(write_checkpoint(tmp_path / "dpo", 50, rows).parent.parent)
    result = tsmon("best")
    assert tsmon("compare", "--json").json["verdict"]["kind"] == "incomparable"
    assert result[:2] == (2, "") and "different objectives" in result.err


def test_best_does_not_pick_the_easiest_fold(tsmon, tmp_path):
    for name, loss in (("small-fold0", 2.0), ("small-fold1", 1.0), ("large-fold0", 1.5)):
        scored(tmp_path / name, [loss], saved=[50])
    result = tsmon("best")
    assert result[:2] == (2, "") and "each fold" in result.err
    assert tsmon("best", "--where", "fold0").out == f"{tmp_path}/large-fold0/checkpoint-50\n"


def test_best_declines_when_a_path_is_missing(tsmon, tmp_path):
    scored(tmp_path / "a", [2.0], saved=[50])
    assert tsmon("best", "a", "not-mounted")[:2] == (2, "")


@pytest.mark.parametrize(("emptied", "given"), [([100], "a/checkpoint-50"), ([50, 100], "b/checkpoint-50")])
def test_best_prefers_a_checkpoint_with_weights(tsmon, tmp_path, emptied, given):
    scored(tmp_path / "a", [2.0, 1.0], saved=[50, 100])
    scored(tmp_path / "b", [3.0], saved=[50])
    for step in emptied:
        (tmp_path / f"a/checkpoint-{step}/model.safetensors").unlink()
    result = tsmon("best")
    assert result.out == f"{tmp_path}/{given}\n"
    assert "1 at step 100 of a, has no whole model weights; the best with weights has" in result.err
    assert tsmon("best", "--exact")[:2] == (1, "")


def test_best_falls_back_to_what_is_on_disk_in_any_run(tsmon, tmp_path):
    scored(tmp_path / "a", [3.0, 1.0, 2.5], saved=[50, 150])
    scored(tmp_path / "b", [2.0, 2.2], saved=[50, 100])
    note = "tsmon: the best eval_loss, 1 at step 100 of a, is not on disk; "
    note += "the best that is has 2 at step 50 of b\n"
    assert tsmon("best") == (0, f"{tmp_path}/b/checkpoint-50\n", note)
    assert tsmon("best", "--exact") == (1, "", note)
    assert tsmon("best", "--max") == (0, f"{tmp_path}/a/checkpoint-50\n", "")


def test_an_equal_value_is_no_second_best(tsmon, tmp_path):
    scored(tmp_path / "a", [1.0, 1.0], saved=[100])
    result = tsmon("best", "--exact")
    assert result[:2] == (0, f"{tmp_path}/a/checkpoint-100\n") and "step 100 of a equals it" in result.err


def test_best_refuses_to_rank_on_different_metrics(tsmon, real):
    paths = (real / "killed", real / "plain")
    result = tsmon("best", *paths)
    assert result[:2] == (2, "")
    assert all(word in result.err for word in ("eval_accuracy", "eval_loss", "killed", "plain", "-m"))
    assert "at step 200 of" in tsmon("best", *paths, "-m", "eval_loss").err


def test_best_refuses_runs_that_disagree_on_the_direction(tsmon, tmp_path):
    scored(tmp_path / "a", [1.0, 2.0], saved=[100], metric="eval_x", best_metric=2.0)
    scored(tmp_path / "b", [4.0, 3.0], saved=[100], metric="eval_x", best_metric=3.0)
    assert tsmon("best")[:2] == (2, "")
    assert tsmon("best", "--max").out == f"{tmp_path}/b/checkpoint-100\n"


def test_a_guessed_direction_is_called_a_guess(tsmon, tmp_path):
    scored(tmp_path / "a", [1.0, 2.0], saved=[50, 100], metric="eval_x")
    assert "a guess" in tsmon("best", "-m", "eval_x").err
    assert tsmon("best", "-m", "eval_x", "--max") == (0, f"{tmp_path}/a/checkpoint-100\n", "")


def test_no_checkpoint_to_give(tsmon, tmp_path):
    write_checkpoint(tmp_path / "a", 40)
    assert tsmon("best") == (
        1,
        "",
        "tsmon: no run has a best metric or a validation loss; name a metric with -m\n",
    )
    shutil.rmtree(tmp_path / "a")
    write_state(tmp_path / "a", history(100))
    result = tsmon("best")
    assert result[:2] == (1, "") and "no other checkpoint" in result.err


def test_a_hidden_nan_does_not_win_with_its_loss_of_zero(tsmon, tmp_path):
    rows = history(200, eval_every=0)
    for row in rows[12:]:
        row |= {"loss": 0.0, "grad_norm": float("nan")}
    write_checkpoint(tmp_path / "a", 100, rows[:10])
    write_checkpoint(tmp_path / "a", 200, rows)
    assert tsmon("best", with_weights(tmp_path), "-m", "loss").out == f"{tmp_path}/a/checkpoint-100\n"


def test_a_summary_figure_cannot_rank(tsmon, real):
    result = tsmon("best", real / "sweep", "-m", "train_loss")
    assert result.code == 2 and "'tsmon export' prints it" in result.err
