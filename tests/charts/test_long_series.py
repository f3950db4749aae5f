"""Block summaries are exact, cost only new rows, and keep nothing alive."""

import gc
import math
import weakref
from random import Random

import pytest

from tests.support.charts import falling, series_of
from tsmon.charts.chart import draw, prepare
from tsmon.charts.curves import curves_for
from tsmon.charts.series import blocks
from tsmon.charts.sparkline import sparkline
from tsmon.charts.spec import ChartOptions, Curve
from tsmon.frameworks.table import DEFAULT
from tsmon.model.run import Run
from tsmon.model.series import Series


@pytest.fixture
def points_read(monkeypatch):
    """In whole blocks, of each of which the extremes are taken once."""
    sizes, extremes = [], blocks.extremes
    monkeypatch.setattr(blocks, "extremes", lambda parts: sizes.extend(map(len, parts)) or extremes(parts))
    return sizes


def show(series, axis=None):
    draw(
        [Curve("loss", series, axis=axis)],
        ChartOptions(smoothing=0.9, growing=True, clip=True),
        80,
        20,
        small=True,
    )
    sparkline(series, 16)


def test_summaries_agree_with_the_points():
    random = Random(1)
    values = [round(value, 2) for value in falling(20_000, random)]
    values[9000:9300] = [math.nan] * 300
    for _ in range(20):
        values[random.randrange(len(values))] = random.choice((math.inf, -math.inf, 1.7e308, -50))
    series = series_of(values)
    for _ in range(300):
        start = random.randrange(len(values))
        stop = min(start + random.choice((1, 63, 64, 129, 200, 1000, 20_000)), len(values))
        finite = list(filter(math.isfinite, values[start:stop]))
        low, high, _, broken = blocks.summary_of(series, start, stop)
        assert (low, high) == (min(finite, default=math.inf), max(finite, default=-math.inf))
        assert broken == stop - start - len(finite)
        for value in (low, high) if finite else ():
            assert blocks.index_of(series, value, start, stop) == values.index(value, start)


def test_a_grown_series_costs_its_new_rows(points_read):
    series = series_of(falling(100_000, Random(2)))
    show(series)
    assert sum(points_read) == 100_000 // blocks.BLOCK * blocks.BLOCK
    points_read.clear()
    show(series + series_of([1.0] * 10, first=100_001))
    assert sum(points_read) < 5000


def test_a_rewritten_point_is_noticed():
    values = falling(20_000, Random(3))
    show(series_of(values))
    values[777] = 99
    assert blocks.summary_of(series_of(values), 0, 20_000).high == 99


def test_a_prepared_run_is_not_read_again(points_read):
    run = Run(
        "a", "/a", "running", framework=DEFAULT, metrics={"eval_loss": series_of(falling(30_000, Random(4)))}
    )
    prepare([run])
    points_read.clear()
    (curve,) = curves_for([run], "eval_loss", "step")
    show(curve.series)
    assert not points_read
    assert curve.series.at(curve.marks[0].step) == min(curve.series.values)


@pytest.mark.parametrize("count", [500, 20_000])
def test_old_versions_are_freed_without_the_collector(count):
    series, axis, steady = series_of(falling(count, Random(5))), Series.of([0, 9], [0, 1]), series_of([1, 2])
    gc.disable()
    try:
        show(series, axis)
        show(steady, axis)
        references = weakref.ref(series), weakref.ref(axis)
        del series, axis
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


def test_a_series_keeps_only_its_last_few_drawings():
    series = series_of(falling(30_000, Random(6)))
    for width in range(20, 40):
        draw([Curve("loss", series)], ChartOptions(), width, 10, small=True)
    assert len(series.memo["envelope"]) <= 4
