"""Check that an installed tsmon opens its demo, draws a chart and quits.

python -m scripts.try_demo PATH/TO/tsmon
"""

import sys
from contextlib import closing

from tests.support.tty import Tty

with closing(Tty(["sh", "-c", 'cd / && unset PYTHONPATH && exec "$0" demo', sys.argv[1]])) as tty:
    tty.ready().shows("running", "eval_loss")
    print(tty.text)
    tty.send("q")
    sys.exit(tty.wait())
