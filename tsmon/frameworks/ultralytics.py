"""Ultralytics and YOLOv5, which write a row of `results.csv` for each epoch."""

from tsmon.model.framework import FileNames, Framework, MetricNames, ParamNames

FRAMEWORK = Framework(
    "ultralytics",
    FileNames(arguments=("args.yaml", "opt.yaml")),
    # Only a classifier has a single loss, which has a usual name.
    MetricNames(
        roles={"lr": ("lr/pg0", "x/lr0"), "seconds": ("time",)},
        marks=("lr/pg0", "x/lr0"),
        val_names=("(?:val|metrics|test)/.*",),
    ),
    ParamNames(
        short={"lr": "lr0"},
        leading=("model", "lr0", "batch", "imgsz", "epochs"),
        bookkeeping=("name", "project", "save_dir"),
        task=("task",),
        training_data=("data",),
        evaluation_data=("data",),
    ),
)
