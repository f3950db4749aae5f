"""ms-swift: what it adds to the Trainer."""

from collections.abc import Mapping

from tsmon.model.framework import FileNames, Framework, LogLine, LogLines, ParamNames


def _line(content: Mapping[str, object]) -> LogLine | None:
    step = content.get("global_step/max_steps", content.get("iteration"))  # the second with Megatron
    return LogLine(step, None, content) if isinstance(step, str) and "/" in step else None


FRAMEWORK = Framework(
    "transformers",
    FileNames(logs=("logging.jsonl",), arguments=("args.json",)),
    lines=LogLines(
        (_line,), marks=("model_parameter_info", "model_info", "last_model_checkpoint", "train_dataset")
    ),
    params=ParamNames(
        renamed={"global_world_size": "world_size"},
        internal=("training_args", "model_info", "model_meta"),  # printed objects, whose fields it lists too
        bookkeeping=("swanlab_exp_name", "ckpt_dir"),
        training_data=("dataset",),
        evaluation_data=("val_dataset",),
        split=("split_dataset_ratio",),
    ),
)
