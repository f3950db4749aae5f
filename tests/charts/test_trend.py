"""Noisy curves, and the charts of a comparison."""

import math
from random import Random

import pytest

from tests.support.charts import area_of, curve_of, falling, rows_in, rows_of, series_of, y_labels
from tsmon.charts.chart import draw
from tsmon.charts.cursor import column_of, reading, span_of
from tsmon.charts.curves import curves_for, curves_together
from tsmon.charts.geometry.shapes import shows_trend
from tsmon.charts.series.averages import trend_of
from tsmon.charts.spec import ChartOptions, ExpectedRange
from tsmon.frameworks.table import DEFAULT
from tsmon.model.run import Run


def chart_of(curves, width=80, height=20, **view):
    return draw(curves, ChartOptions(**view), width, height, small=True)


def noise(count, level=1.0, seed=0):
    random = Random(seed)
    return [random.gauss(level, 0.2) for _ in range(count)]


def dim_rows(chart, colour):
    return {row for row, line in enumerate(chart.lines) if any(p.dim and p.colour == colour for p in line)}


def trend(values):
    return trend_of(series_of(values), range(len(values))).series


@pytest.mark.parametrize("count", [100, 3000, 50_000])
def test_a_noisy_curve_is_a_thin_bright_line_in_a_dim_band(count):
    curves = [curve_of(noise(count), colour=20)]
    chart = chart_of(curves)
    assert shows_trend(curves, ChartOptions())
    assert len(rows_in(chart, 20)) * 2 <= len(dim_rows(chart, 20))
    assert not dim_rows(chart_of(curves, trend=False), 20)


def test_other_curves_are_drawn_as_logged():
    smooth, evaluation = curve_of(falling(500, Random(0), 0)), curve_of(noise(200), evaluation=True)
    for curve, window in ((smooth, None), (evaluation, None), (curve_of(noise(500)), (100, 110))):
        assert not shows_trend([curve], ChartOptions(window=window))
        assert chart_of([curve], window=window) == chart_of([curve], window=window, trend=False)


@pytest.mark.parametrize("count", [500, 5000, 50_000])
def test_the_trend_is_near_the_truth_and_does_not_lag(count):
    line = trend([value + 3 * row / count for row, value in enumerate(noise(count))])
    assert (line.steps[0], line.steps[-1]) == (1, count)
    errors = [value - 1 - 3 * step / count for step, value in zip(line.steps, line.values, strict=True)]
    assert max(map(abs, errors)) < 0.2
    assert abs(sum(errors) / len(errors)) < 0.02


def test_a_collapse_stays_sharp():
    line = trend(noise(1024, 3) + noise(1024, 0))
    assert not [value for value in line.values if 0.3 < value < 2.7]


@pytest.mark.parametrize("count", [60, 200, 3000, 50_000])
@pytest.mark.parametrize("spike", [9.0, -9.0])
def test_a_spike_keeps_its_step_and_height(count, spike):
    values = noise(count)
    values[count // 3] = spike
    assert trend(values).at(count // 3 + 1) == spike


def test_a_large_overlay_has_trends_and_spikes_but_no_bands():
    values = [noise(2000, level, level) for level in range(6)]
    values[0][700] = 20.0
    curves = [curve_of(its, colour=20 + place, symbol="●") for place, its in enumerate(values)]
    chart = chart_of(curves)
    assert not any(dim_rows(chart, curve.colour) for curve in curves)
    assert chart.y_range[1] >= 20
    assert min(rows_in(chart, 20)) <= 2
    assert reading(curves[0], *span_of(chart, column_of(chart, 701))) == (701, 20.0)


def test_nan_in_a_large_overlay_is_marked():
    curves = [
        curve_of([*noise(500), math.nan if place else 1, *noise(500)], symbol="●") for place in range(6)
    ]
    assert area_of(chart_of(curves))[0].count("×") == 1


def test_in_ascii_the_glyphs_alone_tell_the_trend_from_the_band():
    area = area_of(chart_of([curve_of(noise(3000))], ascii=True))
    assert set("".join(area)) <= set(" .=/\\|")
    assert sum("=" in row for row in area) <= 3 < 10 <= sum("." in row for row in area)


def test_a_tall_chart_has_more_than_three_ticks():
    random = Random(1)
    for _ in range(300):
        low = random.uniform(0.1, 5)
        curve, log_y = curve_of([low, low * 10 ** random.uniform(0.02, 3)]), random.random() < 0.5
        assert len(y_labels(chart_of([curve], height=random.randint(18, 45), log_y=log_y))) > 3


def test_estimated_steps_are_marked_on_the_axis():
    run = Run(
        "a", "/a", "running", framework=DEFAULT, metrics={"loss": series_of(range(100))}, estimated_from=55
    )
    *_, axis, labels = rows_of(chart_of(curves_for([run], "loss", "step"), 55))
    assert labels.split() == ["0", "20", "40", "~60", "~80", "~100"]
    assert "─" not in axis[axis.index("╌") :]


def test_metrics_together():
    metrics = {name: series_of([1, size]) for size, name in enumerate(["chosen", "loss", "eval_loss"])}
    one, two = (
        Run("a", "/a", "finished", framework=DEFAULT, metrics=metrics),
        Run("b", "/b", "finished", framework=DEFAULT, metrics=metrics),
    )
    curves = curves_together([one], ["loss", "absent", "chosen"], "step")
    assert [curve.label for curve in curves] == ["loss", "chosen"]
    assert len({curve.colour for curve in curves}) == 2
    curves = curves_together([one, two], ["loss", "chosen"], "step")
    assert [curve.label for curve in curves] == ["a loss", "a chosen", "b loss", "b chosen"]
    assert (len({curve.colour for curve in curves}), len({curve.symbol for curve in curves})) == (2, 4)


def test_a_band_fills_the_space_between_its_edges():
    band = series_of([0, 0, 0], 0, 50), series_of([4, 4, 4], 0, 50)
    chart = chart_of([curve_of([2, 2, 2], 0, 50, colour=20, band=band)])
    assert chart.y_range[0] <= 0 < 4 <= chart.y_range[1]
    filled = [row for row in area_of(chart) if row.strip()]
    assert len(filled) >= 14
    assert not any(" " in row for row in filled)
    assert len(rows_in(chart, 20)) == 1


def test_an_outlook_stands_apart_from_the_data():
    curves = [
        curve_of([4, 3, 2], 0, 20, colour=colour, symbol="●", outlook=ExpectedRange(100, 0.5, 1.5))
        for colour in (20, 21)
    ]
    chart = chart_of(curves, growing=True)
    assert chart.x_range == (0, 100)
    ends = [row[-2:] for row in area_of(chart) if row[-2:].strip()]
    assert (ends[0], set(ends[1:-1]), ends[-1]) == ("┬┬", {"??"}, "┴┴")
    assert not "".join(row[column_of(chart, 42) : -2] for row in area_of(chart)).strip()


@pytest.mark.parametrize(("goal", "sign"), [("min", 1), ("max", -1)])
def test_focus_opens_on_the_leaders(goal, sign):
    floors = [1.0, 1.02, 1.04, 1.06, 1.08, 1.1, 3.0]
    curves = [
        curve_of(
            [sign * (floor + 4 / 3**row) for row in range(10)], symbol=symbol, evaluation=True, goal=goal
        )
        for floor, symbol in zip(floors, "ABCDEFG", strict=True)
    ]

    def rows_of_leaders(chart):
        return sum(row[-1] in "ABCDEF★" for row in area_of(chart))

    whole, close = chart_of(curves), chart_of(curves, focus=True)
    assert rows_of_leaders(whole) <= 3
    assert rows_of_leaders(close) == 6
    assert close.clipped
    assert ("G↑" if goal == "min" else "G↓") in "".join(area_of(close))


def test_focus_shows_all_contenders_despite_an_early_dip_and_a_wide_band():
    def group(slot, end, layer=0):
        mean = [0.3] * 15 + [end - (25 - row) / 1000 for row in range(25)]
        band = tuple(series_of([value + side for value in mean]) for side in (-0.08, 0.08))
        return curve_of(mean, colour=slot, symbol="ABCDEFGHJ"[slot], goal="max", band=band, layer=layer)

    ends = [0.92, 0.9, 0.88, 0.7, 0.6, 0.5, 0.4, 0.3, 0.3]
    chart = chart_of([group(slot, end, slot == 0) for slot, end in enumerate(ends)], height=12, focus=True)
    assert chart.y_range[0] > 0.7
    for slot in range(3):
        pieces = [piece for line in chart.lines[:-3] for piece in line if piece.colour == slot]
        assert sum(len(piece.text.replace(" ", "")) for piece in pieces if not piece.dim) > 20


@pytest.mark.parametrize("low", [0, 0.2, 0.7])
def test_the_axis_of_a_share_has_no_tick_above_one(low):
    for height in range(8, 50):
        assert max(map(float, y_labels(chart_of([curve_of([low, 1.0])], height=height)))) == 1


def test_focus_needs_a_goal():
    curves = [curve_of([9, 1, 1, 1 + place / 100], symbol="●") for place in range(3)]
    assert chart_of(curves, focus=True) == chart_of(curves)
