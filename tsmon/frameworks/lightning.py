"""Lightning, which keeps a run in `lightning_logs/version_N`."""

from tsmon.model.framework import FileNames, Framework, ParamNames

FRAMEWORK = Framework(
    "lightning",
    FileNames(arguments=("hparams.yaml",)),
    params=ParamNames(internal=("_instantiator", "_class_path")),
)
