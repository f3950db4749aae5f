"""DETR and its forks, whose `log.txt` calls the validation set `test`."""

from tsmon.model.framework import Framework, MetricNames

FRAMEWORK = Framework(
    "detr",
    metrics=MetricNames(
        roles={"loss": ("train_loss",), "val_loss": ("test_loss",), "lr": ("train_lr",)},
        marks=("train_class_error",),
    ),
)
