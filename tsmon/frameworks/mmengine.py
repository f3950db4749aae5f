"""mmengine, which prints `Epoch(train) [EPOCH][STEP/STEPS]`, with steps that restart in each epoch."""

from tsmon.model.framework import Dialect, Framework, MetricNames

FRAMEWORK = Framework(
    "mmengine",
    # An evaluator's scores have its name in front, as in `coco/AP`, except in segmentation.
    metrics=MetricNames(val_names=(".*/.*", "mIoU|mDice|[am]Acc|.*_mAP.*")),
    console=Dialect(
        marks=r"(?:Epoch|Iter)\((?:train|val)\) +\[",
        rewrites=(
            (r"(Epoch|Iter)\(train\)", r"\1"),
            # An evaluation's scores come with its last batch. Its timings have the names of training's.
            (r"(?:Epoch|Iter)\(val\) +(\[[0-9]+\])?\[ *([0-9]+)/\2\] +(?!eta)", "validation: "),
            (r"(?:Epoch|Iter)\((?:val|test)\).*", ""),
            (r"^(.{0,200}?validation: .{0,4000}?) (?:data_)?time: .*", r"\1"),
        ),
    ),
)
