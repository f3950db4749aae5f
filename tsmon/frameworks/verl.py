"""verl, which prints `step:3 - name:value - name:value`."""

from tsmon.model.framework import Dialect, Framework

FRAMEWORK = Framework(
    "verl",
    console=Dialect(
        marks=r"\bstep:[0-9]+ - [\w-]{1,40}/\S{1,200}:|pid=[0-9]+\) Total training steps: ",
        rewrites=(
            (r" - training/(?:global_step|epoch):[0-9.]+", ""),
            (r" - [\w-]{1,40}/lr:0\.000\b", ""),  # three decimals leave nothing of a learning rate
        ),
        total=r"Total training steps: ([0-9]{1,15})",
    ),
)
