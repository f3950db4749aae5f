"""TRL: what its trainers for preferences and reinforcement learning add to the Trainer."""

from tsmon.model.framework import Framework, MetricNames, ParamNames

FRAMEWORK = Framework(
    "transformers",
    metrics=MetricNames(
        roles={
            "reward": (
                *("reward", "objective/rlhf_reward", "objective/scores"),
                *("ppo/mean_scores", "env/reward_mean"),
            ),
            "lr": ("lr",),
            "tokens": ("num_tokens",),
            "margin": ("rewards/margins",),
            "val_reward": ("eval_reward",),
            "reward_spread": ("reward_std",),
            "same_reward": ("frac_reward_zero_std",),
            "entropy": ("entropy", "policy/entropy_avg", "objective/entropy"),
            "kl": ("kl",),
            "completion_kl": ("objective/kl",),
            "length": ("completions/mean_length", "completion_length"),
            "clipped": ("completions/clipped_ratio",),
        },
        # Older versions have no `/mean`. DPO and its kin use the same folder for other things.
        reward_functions=("rewards/(?!(?:chosen|rejected|accuracies|margins|std)(?:/|$))([^/]+)(?:/mean)?",),
        routine_scores=("token_accuracy",),
        objectives={
            ("log_odds_ratio",): "ORPO",
            ("rewards/margins", "kl"): "KTO",
            ("rewards/margins", "nll_loss"): "preference and NLL",
            ("rewards/margins",): "DPO",
            ("rewards/chosen",): "DPO",
            ("mean_reward", "margin"): "reward model",
        },
    ),
    params=ParamNames(
        renamed={"max_seq_length": "max_length"},
        bookkeeping=("exp_name",),
        incidental=("vllm_server_.*",),
        loss=("loss_type", "label_smoothing", "assistant_only_loss", "completion_only_loss"),
        preference_loss=("beta", "rpo_alpha", "cpo_alpha", "simpo_gamma"),
        reward=("reward_weights",),
        objectives={
            "center_rewards_coefficient": "reward model"
        },  # older versions log no metric of their own
        packing=("eval_packing", "packing_strategy", "max_length"),
    ),
)
