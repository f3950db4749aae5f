"""LLaMA-Factory: what it adds to the Trainer."""

from collections.abc import Mapping

from tsmon.model.framework import FileNames, Framework, LogLine, LogLines, ParamNames

_TRAINERS_NAMES = {
    "lr": "learning_rate",
    "accuracy": "rewards/accuracies",
    "throughput": "train_tokens_per_second",
    "total_tokens": "num_input_tokens_seen",
}


def _line(content: Mapping[str, object]) -> LogLine | None:
    if "total_steps" not in content:
        return None
    left_out = ["current_steps", "total_steps"]
    names = _TRAINERS_NAMES if "current_steps" in content else {}  # else it is a callback's, in a like form
    if names and content.get("total_tokens") == 0:  # tokens were not being counted
        left_out += ["total_tokens", "throughput"]
    values = {names.get(key, key): value for key, value in content.items() if key not in left_out}
    return LogLine(content.get("current_steps", content.get("step")), content["total_steps"], values)


FRAMEWORK = Framework(
    "transformers",
    FileNames(logs=("trainer_log.jsonl",)),
    lines=LogLines(
        (_line,),
        padding=("train_tokens_per_second", "num_input_tokens_seen", "vram_allocated", "vram_reserved"),
    ),
    params=ParamNames(training_data=("dataset",), evaluation_data=("eval_dataset",), packing=("cutoff_len",)),
)
