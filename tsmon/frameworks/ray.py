"""Ray Train and Ray Tune, which move each of the Trainer's checkpoints into a folder of their own."""

from tsmon.model.framework import FileNames, Framework, ParamNames

FRAMEWORK = Framework(
    "transformers",
    FileNames(nested_checkpoints=("checkpoint_[0-9]{6}/checkpoint",)),
    params=ParamNames(bookkeeping=("ray_run_name",)),
)
