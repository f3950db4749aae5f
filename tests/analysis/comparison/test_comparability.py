"""Which runs can be ranked together."""

from dataclasses import replace

import pytest

from tests.support.curves import curve
from tests.support.sweeps import ended
from tsmon.analysis.comparison.comparability import why_incomparable
from tsmon.analysis.comparison.ranking import compare
from tsmon.model.run import OffCurveValue


def evaluated(name, samples=500, seconds=7.3841, prefix="eval", metrics=(), **params):
    run = ended(name, 1 + sum(name.encode()) % 7, f"{prefix}_loss", params=params)
    timing = {"runtime": seconds, "samples_per_second": round(samples / seconds, 3)}
    more = {f"{prefix}_{key}": curve([value]) for key, value in timing.items()}
    return replace(run, metrics={**run.metrics, **more, **{key: curve([0.5]) for key in metrics}})


def trained(name, samples, batch, epochs=3):
    """With no evaluation and no parameters: only the summary row tells the size of its data."""
    steps = -(-samples // batch) * epochs
    summary = {"train_runtime": 300.4137, "train_samples_per_second": round(samples * epochs / 300.4137, 3)}
    off_curve = tuple(OffCurveValue(key, steps, value, epochs, "summary") for key, value in summary.items())
    return ended(name, 1, "loss", max_steps=steps, epochs=curve({steps: epochs}), off_curve=off_curve)


@pytest.mark.parametrize(
    ("one", "other", "reason"),
    [
        ({"samples": 1043}, {"samples": 1066}, "evaluation sets (1043 samples: a; 1066 samples: b)"),
        ({"samples": 20}, {"samples": 24}, "evaluation sets"),
        ({"max_length": 512, "packing": False}, {"max_length": 99, "packing": False, "samples": 9}, "sets"),
        ({"max_length": 512, "packing": False}, {"samples": 9}, "evaluation sets"),
        ({"center_rewards_coefficient": None}, {}, "reward model: a"),
        ({"eval_dataset": ["x"]}, {"eval_dataset": ["y"]}, "eval_dataset=x: a"),
        ({"dataset": "x", "split_dataset_ratio": 0.1}, {"dataset": "y"}, "different data"),
        ({"label_smoothing_factor": 0.0}, {"label_smoothing_factor": 0.1}, "objectives"),
        ({"loss_type": "sigmoid"}, {"loss_type": ["ipo"]}, "loss_type=ipo: b"),
        ({"model.vocab_size": 32000}, {"model.vocab_size": 128256}, "vocabularies"),
        ({"metrics": ["rewards/margins"]}, {"metrics": ["rewards/margins", "nll_loss"]}, "objectives"),
        (
            {"beta": 0.1, "metrics": ["eval_rewards/margins", "eval_rewards/accuracies"]},
            {"beta": 0.5, "metrics": ["eval_rewards/margins", "eval_rewards/accuracies"]},
            "such as eval_rewards/accuracies",
        ),
    ],
)
def test_other_data_or_another_objective_has_no_winner(one, other, reason):
    runs = [evaluated("a", **one), evaluated("b", **other)]
    result = compare(runs)
    assert result.outcome.kind == "incomparable" and reason in result.verdict
    assert result.verdict == why_incomparable(runs, "eval_loss")


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"seconds": 0.0312}, {"seconds": 4012.7}),
        ({"samples": 218}, {"samples": 219}),
        ({"effective_batch_size": 8, "world_size": 1}, {"effective_batch_size": 64, "world_size": 8}),
        ({"packing": False}, {"packing": True, "samples": 61}),
        ({"max_length": 512}, {"max_length": 1024, "samples": 250}),
        ({"dataset": "x", "eval_dataset": "z"}, {"dataset": "y", "eval_dataset": "z"}),
        ({"loss_type": "sigmoid"}, {"loss_type": ["sigmoid"]}),
        ({"model.vocab_size": 151936}, {"model.vocab_size": 152064}),
        (
            {"model.vocab_size": 30522, "model.architectures": ["BertForSequenceClassification"]},
            {"model.vocab_size": 50265, "model.architectures": ["RobertaForSequenceClassification"]},
        ),
    ],
)
def test_an_ordinary_sweep_is_ranked(one, other):
    assert compare([evaluated("a", **one), evaluated("b", **other)]).outcome.kind == "wins"


@pytest.mark.parametrize("names", ["packed unpacked", "packing_true packing_false", "seq512 seq1024"])
def test_names_may_tell_of_packing(names):
    one, other = names.split()
    assert why_incomparable([evaluated(one), evaluated(other, 120)], "eval_loss") is None


def test_each_evaluation_set_has_its_own_size():
    runs = [evaluated("a", 500, prefix="eval_wiki"), evaluated("b", 600, prefix="eval_wiki")]
    assert "600 samples: b" in why_incomparable(runs, "eval_wiki_loss")


def test_folds_may_differ_in_size_but_not_between_configurations():
    def folds(name, *sizes):
        return [evaluated(f"{name}/fold{number}", size) for number, size in enumerate(sizes)]

    assert why_incomparable(folds("a", 180, 220) + folds("b", 180, 220), "eval_loss") is None
    assert "evaluation sets" in why_incomparable(folds("a", 180, 220) + folds("b", 300, 340), "eval_loss")


def test_a_training_loss_is_ranked_across_batch_sizes_and_epochs_but_not_across_data():
    same = [trained("a", 1000, 8), trained("b", 1000, 96), trained("c", 1000, 32, epochs=10)]
    assert why_incomparable(same, "loss") is None
    assert "training sets" in why_incomparable([*same, trained("d", 2700, 8)], "loss")
    assert why_incomparable([trained("a", 1000, 8, epochs=1), trained("b", 2700, 8, epochs=1)], "loss")
    # These may be 100 and 1,000 steps of one stream.
    assert not why_incomparable([trained("a", 800, 8, epochs=1), trained("b", 8000, 8, epochs=1)], "loss")


@pytest.mark.parametrize(
    ("one", "other", "comparable"),
    [
        ("mistralai/Mistral-7B-v0.3", "Qwen/Qwen2.5-7B", False),
        ("meta-llama/Llama-2-7b-hf", "meta-llama/Llama-3.1-8B", False),
        ("Qwen/Qwen2.5-0.5B", "/models/Qwen2.5-7B-Instruct", True),
        ("sft/checkpoint-200", "Qwen/Qwen2.5-7B", True),
    ],
)
def test_adapters_on_models_of_other_families_have_other_vocabularies(one, other, comparable):
    runs = [evaluated(name, **{"adapter.base_model_name_or_path": name}) for name in (one, other)]
    assert (why_incomparable(runs, "eval_loss") is None) == comparable
