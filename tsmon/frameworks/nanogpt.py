"""nanoGPT, which prints `iter 3: loss 2.5`, and build-nanogpt, whose log has only `3 train 2.5`."""

from tsmon.model.framework import Dialect, Framework, MetricNames

FRAMEWORK = Framework(
    "nanogpt",
    # Its `train loss` is an estimate, made only beside each evaluation.
    metrics=MetricNames(roles={"loss": ("loss", "train", "train loss"), "val_loss": ("val loss", "val")}),
    console=Dialect(
        marks=r"^iter [0-9]+: loss \S+ time |^step [0-9]+: train loss \S+ val loss"
        r"|^[0-9]+ (?:train|val) [0-9]+\.[0-9]+$",
        rewrites=(
            (r"^([0-9]+) (?=(?:train|val|hella) )", r"step \1 "),
            (r", mfu -100\.00%", ""),  # not yet measured
        ),
    ),
)
