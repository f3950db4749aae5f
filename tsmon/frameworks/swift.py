"""ms-swift: what it adds to the Trainer."""

from tsmon.model.framework import FileNames, Framework, ParamNames

FRAMEWORK = Framework(
    "transformers",
    FileNames(logs=("logging.jsonl",), arguments=("args.json",)),
    params=ParamNames(
        renamed={"global_world_size": "world_size"},
        internal=("training_args", "model_info", "model_meta"),  # printed objects, whose fields it lists too
        bookkeeping=("swanlab_exp_name", "ckpt_dir"),
        training_data=("dataset",),
        evaluation_data=("val_dataset",),
        split=("split_dataset_ratio",),
    ),
)
