"""torchtitan, which prints `step: 3  loss: 2.5  tps: 4,718`."""

from tsmon.model.framework import Dialect, Framework

FRAMEWORK = Framework(
    "torchtitan",
    console=Dialect(
        marks=r"step: +[0-9]+ +loss: .{1,100} [tw]ps: |Trainer is initialized with|Training starts at step",
        # Of a pipeline's ranks only the last has a loss. The others print a negative whole number.
        rewrites=((r"step: +[0-9]+ +loss: +-[0-9]+\.0+\b.*", ""),),
        total=r"total steps ([0-9]{1,15})",
        ending=r"Training completed",
    ),
)
