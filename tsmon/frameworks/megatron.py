"""Megatron-LM, which prints `iteration 3/ 500 | name: value | name: value`."""

from tsmon.model.framework import Dialect, Framework, MetricNames

FRAMEWORK = Framework(
    "megatron",
    metrics=MetricNames(roles={"loss": ("lm loss",), "val_loss": ("validation lm loss",)}),
    console=Dialect(
        marks=r"iteration +[0-9]+/ *[0-9]+ \|.{0,200}consumed samples",
        rewrites=(
            (r"on test set \| lm loss value(.{1,40})lm loss PPL", r"| test lm loss\1test PPL"),
            (r"validation loss at the end of training for test data.*", ""),
            (r"\| lm loss value(.{1,40})lm loss PPL", r"| validation lm loss\1validation PPL"),
        ),
        ending=r"after training is done",
    ),
)
