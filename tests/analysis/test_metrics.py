import math

import pytest

from tests.support.curves import curve, make_run
from tsmon.analysis import metrics
from tsmon.frameworks.table import DEFAULT

GOALS = {
    "min": "loss eval_loss eval_match_loss loss/policy_avg eval_wer eval_perplexity eval_error_rate"
    " eval_runtime train_speed(s/it) eval_time_series_loss eval_MSELoss eval_negative_loss"
    " eval_negative_log_likelihood eval_false_positive_rate eval_cross_entropy eval_log_loss",
    "max": "eval_accuracy eval_rouge2 eval_rougeLsum eval_macro-avg-f1score eval_top5_acc reward"
    " rewards/length_penalty/mean rewards/margins objective/scores eval_samples_per_second"
    " train_speed(iter/s) eval_macroF1 eval_meanIoU eval_mAP eval_nDCG@10 eval_chrF eval_top5Acc eval_top1"
    " eval_dev_negative_mse eval_neg_mean_squared_error eval_r_squared eval_comet eval_f2 eval_f0.5"
    " eval_mauve eval_kendall_tau eval_win_rate eval_explained_variance rewards/length_reward"
    " eval_dev_cosine_map@100",
    None: "learning_rate grad_norm eval_gen_len reward_std rewards/format/std rewards/rejected loss_scale"
    " eval_cosine_accuracy_threshold entropy kl eval_power eval_PER/number objective/non_score_reward top_p",
}


@pytest.mark.parametrize("goal", GOALS)
def test_the_name_tells_which_way_is_good(goal):
    names = GOALS[goal].split()
    assert {name: metrics.goal_of(name) for name in names} == dict.fromkeys(names, goal)


def test_timings_and_lengths_are_no_scores():
    names = ["eval_runtime", "eval_steps_per_second", "step_time", "eval_gen_len", "num_timesteps"]
    assert not any(map(metrics.is_score, names))
    assert list(filter(metrics.is_timing, names)) == names[:3]
    assert metrics.is_score("eval_time_series_loss")


def test_order_is_what_a_person_wants_first():
    wanted = ["loss", "eval_loss", "eval_wiki_loss", "eval_f1", "token_acc", "grad_norm", "learning_rate"]
    wanted += ["entropy", "eval_gen_len", "eval_runtime"]
    assert metrics.ordered(sorted(wanted)) == wanted


def test_a_policy_is_shown_by_its_reward_and_health_before_its_clip_ratios():
    wanted = ["reward", "entropy", "kl", "completions/mean_length", "loss", "rewards/format/mean"]
    wanted += ["grad_norm", "reward_std", "num_tokens", "clip_ratio/low_mean", "step_time"]
    assert metrics.ordered(sorted(wanted)) == wanted


def test_constants_come_last_unless_they_lead():
    run = make_run({"kl": [0, 0], "reward": [1, 1], "step_time": [1, 2], "loss": [2, 1]})
    assert metrics.ordered_in([run]) == ["reward", "loss", "step_time", "kl"]


def test_scores_by_class_come_after_the_optimiser():
    by_class = [f"eval_f1/class {n}" for n in range(20)]
    assert metrics.ordered([*by_class, "grad_norm", "eval_f1"]) == ["eval_f1", "grad_norm", *by_class]


@pytest.mark.parametrize(
    ("names", "lead"),
    [
        (["grad_norm", "loss"], "loss"),
        (["loss", "reward"], "reward"),
        (["loss/policy_avg", "objective/scores", "objective/rlhf_reward"], "objective/rlhf_reward"),
        (["rewards/margins", "loss"], "loss"),
        (["eval_runtime", "eval_accuracy"], "eval_accuracy"),
        (["eval_runtime", "eval_samples_per_second"], None),
    ],
)
def test_lead_metric(names, lead):
    assert metrics.lead_metric(make_run({name: [1, 2] for name in names})) == lead


def test_losses_are_charted_together():
    names = ["eval_wiki_loss", "teacher_loss", "eval_accuracy", "eval_loss", "loss"]
    assert DEFAULT.roles(names).companions("loss") == ["eval_loss", "eval_wiki_loss"]
    assert DEFAULT.roles(names).companions("eval_loss") == ["loss", "eval_wiki_loss"]
    assert DEFAULT.roles(names).companions("eval_accuracy") == []


def test_a_constant_has_one_finite_value_throughout():
    assert metrics.is_constant(curve([0.5] * 500))
    for values in ([0.5], [0.5] * 499 + [0.6], [0.5] * 99 + [math.nan], [math.inf] * 3, [math.nan] * 3):
        assert not metrics.is_constant(curve(values))


def test_near_names():
    names = ["loss", "eval_loss", "eval_accuracy", "grad_norm"]
    assert metrics.near_names("eval/loss", names)[0] == "eval_loss"
    assert metrics.near_names("acc", names) == ["eval_accuracy"]
    assert metrics.near_names("gradnrom", names) == ["grad_norm"]
    assert metrics.near_names("zzz", names) == []
