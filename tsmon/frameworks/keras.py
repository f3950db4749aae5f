"""Keras, which prints `Epoch 3/10`, and below it a bar that ends in `- name: value`."""

from tsmon.model.framework import Dialect, Framework, MetricNames

FRAMEWORK = Framework(
    "keras",
    metrics=MetricNames(roles={"loss": ("train/epoch_loss", "epoch_loss")}),  # `batch_loss` counts batches
    console=Dialect(
        marks=r"^ *[0-9]+/\w+ (?:\[[=>.]{5,60}\]|━{5,60}|- [0-9]+s - ).*loss: |^ ?(?:- )?[0-9]+s - loss: ",
        # Only the drawing that closes an epoch has its final numbers.
        rewrites=((r"^ *([0-9]+)/(?!\1\b)\w+ .*|^.{0,100} ETA: .*", ""),),
        by_epoch=True,
    ),
)
