"""torchtune, whose bar is labelled `EPOCH|STEP|Loss: 1.9`. Its own log has `Step 3 | name:value`."""

from tsmon.model.framework import Dialect, Framework

FRAMEWORK = Framework(
    "torchtune",
    console=Dialect(
        marks=r"\|[0-9]+\|Loss: |^Step [0-9]+ \| loss:\S+ lr:\S+ tokens_per_second",
        rewrites=((r"(?<![0-9])([0-9]+)\|([0-9]+)\|Loss: ([^\s:]+):.*", r"epoch \1 step \2 Loss: \3"),),
    ),
)
