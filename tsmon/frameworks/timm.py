"""timm's training script, which writes a row of `summary.csv` for each epoch."""

from tsmon.model.framework import FileNames, Framework, MetricNames, ParamNames

FRAMEWORK = Framework(
    "timm",
    FileNames(arguments=("args.yaml",)),
    MetricNames(marks=("eval_top5",)),
    ParamNames(
        leading=("model", "lr", "batch_size", "epochs"),
        bookkeeping=("experiment", "output", "resume"),
        loss=("smoothing",),
        training_data=("dataset", "data_dir"),
    ),
)
