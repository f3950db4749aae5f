"""W&B, MLflow and trackio. They keep what any script logs, so its metrics go by their usual names."""

from tsmon.model.framework import Framework, ParamNames

# Scripts often put the tracker's own settings among their parameters.
WANDB = Framework("wandb", params=ParamNames(incidental=("wandb[_.].*", "run_name")))
MLFLOW = Framework("mlflow", params=ParamNames(incidental=("mlflow[_.].*", "run_name")))
TRACKIO = Framework("trackio", params=ParamNames(incidental=("trackio[_.].*", "run_name")))
