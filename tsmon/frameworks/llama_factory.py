"""LLaMA-Factory: what it adds to the Trainer."""

from tsmon.model.framework import FileNames, Framework, ParamNames

FRAMEWORK = Framework(
    "transformers",
    FileNames(logs=("trainer_log.jsonl",)),
    params=ParamNames(training_data=("dataset",), evaluation_data=("eval_dataset",), packing=("cutoff_len",)),
)
