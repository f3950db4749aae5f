"""fairseq, which prints JSON, `name=value` or `name value`, and counts steps as `num_updates`."""

from tsmon.model.framework import Dialect, Framework, MetricNames

FRAMEWORK = Framework(
    "fairseq",
    metrics=MetricNames(roles={"loss": ("loss", "train_loss"), "val_loss": ("valid_loss", "val loss")}),
    console=Dialect(
        marks=r"loss.{1,2000}num_updates[\"= ]",
        rewrites=(
            (r"\"update\": [0-9.]+", ""),  # the epoch, with its fraction
            (r"(epoch [0-9]+:?) +[0-9]+ / [0-9]+", r"\1"),
            (r"(?<![a-z_])(?:[a-z]{1,20}_)?num_updates", "global_step"),
            # Without this, the mean of an epoch has the names of its steps.
            (r"^(.{0,80}?epoch [0-9]+ \| )(?!valid)(?:loss)", r"\1train_loss"),
        ),
        total=r"max_update'?[=:] ?([0-9]{1,15})",
        ending=r"done training in",
    ),
)
