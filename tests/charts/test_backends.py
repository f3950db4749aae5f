"""plotext can abort its process, so it is tried in another."""

import subprocess
import sys

from tests.support.files import PROJECT

SAME_DOTS = """
import resource
from random import Random
from tests.support.charts import curve_of, falling, odd_curves
from tsmon.charts import chart
from tsmon.charts import plotext_dots as plotext_backend
from tsmon.charts import raster
from tsmon.charts.geometry.layout import lay_out
from tsmon.charts.spec import ChartOptions

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
random = Random(7)
drawn = 0
for turn in range(150):
    curves = odd_curves(random) if turn % 3 else [curve_of(falling(random.choice((9, 80, 900)), random))]
    window = random.choice((None, (3, 60)))
    view = ChartOptions(log_y=random.random() < 0.4, clip=random.random() < 0.5, window=window)
    layout = lay_out(curves, view, random.choice((1, 2, 17, 60, 155)), random.choice((1, 2, 7, 40)), False)
    strokes = [(stroke.trace, style) for style, stroke in enumerate(layout.strokes, 1)]
    size = layout.columns, layout.rows
    ours = raster.paint(strokes, *size)
    assert plotext_backend.paint(strokes, *size, 10**6) == ours, (turn, size)
    drawn += any(map(any, ours.styles))
print(drawn)
"""

SWITCH = """
import sys
from tests.support.charts import curve_of
from tsmon.charts import chart
from tsmon.charts.spec import ChartOptions

curves = [curve_of([1, 3, float("nan"), 2, 1e308, 1, 2, 3, float("inf"), 2], colour=33)]
before = chart.draw(curves, ChartOptions(clip=True), 60, 12)
assert "plotext" not in sys.modules
{prelude}
chart.warm_up()
assert chart.draw(curves, ChartOptions(clip=True), 60, 12) == before
plotext = sys.modules["plotext"]
print(plotext and any("\\u2800" < glyph <= "\\u28ff" for glyph in plotext.figure.build().string()))
"""


DEMO = """
from tsmon.charts import chart
from tsmon.charts import raster
from tsmon.charts.curves import curves_for
from tsmon.charts.spec import ChartOptions
from tsmon.collect.monitor import read_once

def charts():
    return [chart.draw(curves_for([run], "loss", "step"), ChartOptions(), 122, 30) for run in runs]

runs = read_once(["demo_runs"]).runs
ours = charts()
chart.warm_up()
paint = raster.paint
def bands_alone(strokes, *size):
    assert all(trace.thin for trace, _ in strokes)
    return paint(strokes, *size)
raster.paint = bands_alone
print(len(ours) if charts() == ours else "different")
"""


def output_of(code):
    done = subprocess.run([sys.executable, "-c", code], cwd=PROJECT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_plotext_survives_anything_and_draws_the_same_dots():
    assert int(output_of(SAME_DOTS)) > 60


def test_plotext_draws_the_lines_of_every_demo_run():
    assert int(output_of(DEMO)) >= 6


def test_plotext_takes_over_without_a_flicker():
    assert output_of(SWITCH.format(prelude="")) == "True"


def test_charts_are_drawn_when_plotext_cannot_be_imported():
    assert output_of(SWITCH.format(prelude="sys.modules['plotext'] = None")) == "None"
