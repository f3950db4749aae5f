"""What a chart shows."""

import math
from itertools import pairwise
from random import Random

import pytest
from rich.cells import cell_len

from tests.support.charts import (
    ODD_VALUES,
    area_of,
    curve_of,
    falling,
    odd_curves,
    plain,
    rows_in,
    rows_of,
    series_of,
    y_labels,
)
from tsmon.charts.chart import draw
from tsmon.charts.geometry.shapes import shows_trend
from tsmon.charts.geometry.y_range import would_flatten
from tsmon.charts.series.averages import moving_average, smoothed
from tsmon.charts.spec import ChartOptions, Curve, ExpectedRange, Mark
from tsmon.model.series import Series


def own(curves, width=80, height=20, **view):
    return draw(curves, ChartOptions(**view), width, height, small=True)


def with_extras(curve, curves, random):
    band = random.choice(curves).series, random.choice(curves).series
    outlook = ExpectedRange(
        random.choice((0, 900, 1e16)), random.choice(ODD_VALUES), random.choice(ODD_VALUES)
    )
    return curve._replace(**random.choice(({}, {}, {"band": band}, {"outlook": outlook})))


@pytest.mark.parametrize("seed", [*range(11), 165])
def test_any_curves_fill_exactly_the_size_asked_for(seed):
    random = Random(seed)
    for _ in range(60):
        curves = odd_curves(random)
        start = random.choice((0, 3, 50.5, 10**6))
        view = ChartOptions(
            axis=random.choice(("step", "epoch", "time", "tokens")),
            log_y=random.random() < 0.4,
            smoothing=random.choice((0, 0, 0.6, 0.99)),
            clip=random.random() < 0.4,
            window=random.choice((None, None, (start, start + random.choice((0, 1e-3, 7, 300, 1e300))))),
            growing=random.random() < 0.5,
            ascii=random.random() < 0.3,
            focus=random.random() < 0.2,
        )
        curves = [with_extras(curve, curves, random) for curve in curves]
        if view.ascii:
            curves = [curve._replace(symbol="o" * len(curve.symbol)) for curve in curves]
        width, height = random.choice((0, 1, 2, 9, 14, 40, 131)), random.choice((0, 1, 2, 3, 5, 6, 10, 37))
        chart = draw(curves, view, width, height, small=True)
        assert [cell_len(row) for row in rows_of(chart)] == [width] * height
        assert all(map(math.isfinite, (*chart.x_range, *chart.y_range)))
        assert not view.ascii or "".join(rows_of(chart)).isascii()
        assert would_flatten(curves) in (True, False)
        finite = [value for curve in curves for value in curve.series.values if math.isfinite(value)]
        averaged = any(curve.band for curve in curves) or (len(curves) > 3 and shows_trend(curves, view))
        if (
            width
            and height
            and finite
            and not (view.clip or view.window or view.log_y or view.focus or averaged)
        ):
            assert not chart.clipped
            assert chart.y_range[0] <= min(finite)
            assert max(finite) <= chart.y_range[1]


@pytest.mark.parametrize("count", [5000, 12_000])
@pytest.mark.parametrize("view", [{}, {"log_y": True}, {"smoothing": 0.99}, {"ascii": True, "growing": True}])
def test_a_lone_spike_shows_at_every_width(count, view):
    random = Random(1)
    calm = [1 + random.gauss(0, 0.02) for _ in range(count)]
    for width in (*range(1, 20), 60, 61, 159):
        values = list(calm)
        values[random.choice((0, count - 1, random.randrange(count)))] = 50
        chart = own([curve_of(values)], width, 14, **view)
        assert chart.y_range[1] >= 50
        assert "".join(area_of(chart)[:4]).strip()


def test_a_spike_stays_while_rows_arrive():
    values = [1.0] * 9000
    values[4321] = 50
    for count in range(4322, 9000, 97):
        assert "".join(area_of(own([curve_of(values[:count])], 60, growing=True))[:5]).strip()


def test_a_line_has_no_holes():
    for values in ([1, 9, 2, 8], falling(50, Random(1)), falling(3000, Random(1))):
        area = area_of(own([curve_of(values, first=0)]))
        assert all("".join(column).strip() for column in zip(*area, strict=True))


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_nonfinite_points_are_marked_and_break_the_line(bad):
    area = area_of(own([curve_of([1, 2, bad, 2, 1], first=0)]))
    assert area[0].count("×") == 1
    middle = area[0].index("×")
    assert not "".join(row[middle - 15 : middle + 15] for row in area[1:]).strip()
    assert "".join(row[:10] for row in area[1:]).strip()


def test_four_of_five_values_nan():
    area = area_of(own([curve_of([math.nan if row % 5 else row for row in range(30)])]))
    assert area[0].count("×") == 24
    assert len("".join(area[1:]).replace(" ", "")) == 6


def test_runs_that_are_nan_together_all_show():
    curves = [curve_of([1] + [math.nan] * 300, colour=colour, symbol="●") for colour in (20, 21, 22)]
    assert {piece.colour for piece in own(curves).lines[0] if "×" in piece.text} == {20, 21, 22}


def test_y_ticks_are_round_evenly_spaced_and_true():
    random = Random(3)
    for _ in range(200):
        low = random.uniform(-5, 5) * 10 ** random.randint(-2, 1)
        high = low + random.uniform(0.1, 9) * 10 ** random.randint(-2, 1)
        chart = own([curve_of([low, high])], height=random.randint(8, 44))
        labels = [row[: chart.left - 1].strip() for row in rows_of(chart)[:-2]]
        ticks = [(row, float(label)) for row, label in enumerate(labels) if label]
        assert len({below[0] - above[0] for above, below in pairwise(ticks)}) == 1
        assert f"{ticks[0][1] - ticks[1][1]:.5e}"[:7] in ("1.00000", "2.00000", "2.50000", "5.00000")
        bottom, top = chart.y_range
        for row, value in ticks:
            assert top - (row + 0.5) / len(labels) * (top - bottom) == pytest.approx(value, abs=1e-9)
        assert high - low > (top - bottom) * 0.35


@pytest.mark.parametrize(
    ("axis", "end", "labels"),
    [
        ("step", 5000, "0 1k 2k 3k 4k 5k"),
        ("step", 3, "0 1 2 3"),
        ("epoch", 3, "0 0.5 1 1.5 2 2.5 3"),
        ("time", 6 * 3600, "0 1h 2h 3h 4h 5h 6h"),
        ("time", 150, "0 30s 1m 1m30s 2m 2m30s"),
        ("time", 3 * 86400, "0 12h 1d 1d12h 2d 2d12h 3d"),
        ("tokens", 2.5e9, "0 500M 1B 1.5B 2B 2.5B"),
    ],
)
def test_x_labels_suit_the_axis(axis, end, labels):
    curve = curve_of([1.0] * 101, first=0, axis=Series.of([0, 100], [0, end]))
    assert rows_of(draw([curve], ChartOptions(axis), 80, 10))[-1].split() == labels.split()


def test_a_long_curve_follows_its_axis():
    values = [1.0] * 20_000
    values[10_000] = 9  # half of the steps, and a tenth of the time
    chart = own([curve_of(values, axis=Series.of([0, 10_000, 20_000], [0, 100, 1000]))], 105, axis="time")
    tip = next(row for row in area_of(chart) if row.strip())
    assert len(tip) - len(tip.lstrip()) in (9, 10)


def test_log_scale():
    chart = own([curve_of([1000, 100, 10, 1, 0.1])], height=12, log_y=True)
    assert (chart.scale, y_labels(chart)) == ("log", ["1k", "100", "10", "1", "0.1"])


def test_log_scale_marks_zeros_at_its_edge():
    chart = own([curve_of([4, 2, 1, 0, 0])], log_y=True)
    assert chart.scale == "log"
    assert chart.clipped
    assert area_of(chart)[-1].count("↓") == 2


def test_log_scale_keeps_negatives():
    chart = own([curve_of([-1000, -10, -1, 1, 10, 1000])], log_y=True)
    assert (chart.scale, chart.clipped) == ("symlog", False)
    assert {"-100", "0", "100"} <= set(y_labels(chart))
    assert own([curve_of([0, 0, 0])], log_y=True).scale == "linear"


def test_smoothing_has_no_start_up_bias():
    values = falling(100, Random(2))
    for count, average in enumerate(moving_average(values, 0.9), 1):
        weights = [0.9**age for age in reversed(range(count))]
        assert average == pytest.approx(
            sum(map(math.prod, zip(weights, values, strict=False))) / sum(weights)
        )


def test_smoothing_carries_on_past_nan():
    assert moving_average([2, math.nan, 2, math.inf, 2], 0.9) == pytest.approx(
        [2, math.nan, 2, math.inf, 2], nan_ok=True
    )


def test_a_zoomed_view_smooths_as_the_whole_does():
    series = series_of(falling(2000, Random(2)))
    whole, part = smoothed(series, 0.9, range(2000)), smoothed(series, 0.9, range(1500, 1600))
    assert part.at(1501) == pytest.approx(whole.at(1501), abs=1e-6)


@pytest.mark.parametrize("count", [500, 50_000, 300_000])
def test_the_raw_curve_is_dim_behind_the_smooth_one(count):
    random = Random(2)
    chart = own([curve_of([random.uniform(0, 2) for _ in range(count)], colour=20)], smoothing=0.95)
    dim = {row for row, line in enumerate(chart.lines) if any(p.dim and p.colour == 20 for p in line)}
    assert len(dim) > 12
    assert 0 < len(rows_in(chart, 20)) < len(dim)


def test_evaluations_and_a_few_points_are_never_smoothed():
    for curve in (curve_of([4, 1, 3, 2]), curve_of(falling(200, Random(1)), evaluation=True)):
        assert own([curve], smoothing=0.9) == own([curve])


@pytest.mark.parametrize("value", [3e-4, 0.1, 1, 0, -2.5, 1e308])
@pytest.mark.parametrize("log_y", [False, True])
@pytest.mark.parametrize("count", [300, 20_000])
def test_a_constant_is_a_flat_line_on_a_sensible_axis(value, log_y, count):
    chart = own([curve_of([value] * count, first=0)], smoothing=0.9, log_y=log_y, clip=True)
    (line,) = (row for row in area_of(chart) if row.strip())
    assert len(set(line.strip())) <= 3  # either end may be half a cell
    assert chart.y_range[0] < value < chart.y_range[1]
    assert not value or max(map(abs, chart.y_range)) <= abs(value) * 3
    assert len(y_labels(chart)) >= 2


def test_one_point_and_none():
    assert "".join(area_of(own([curve_of([2.5], first=10)]))).replace(" ", "") == "•"
    assert not "".join(area_of(own([curve_of([])]))).strip()
    assert set("".join(area_of(own([curve_of([math.nan] * 3)])))) == {"×", " "}


def test_clipping_marks_what_it_leaves_out():
    values = falling(1000, Random(1))
    values[500] = 1e9
    chart = own([curve_of(values)], clip=True)
    assert chart.clipped
    assert chart.y_range[1] < 5
    assert area_of(chart)[0].count("↑") == 1


@pytest.mark.parametrize(
    ("goal", "runs", "expected"),
    [
        ("min", [[4, 2, 1], [4, 40, 400]], True),
        ("min", [[4, 2, 1], [4, 40, 400], [4, 90, 300], [4, 900, 200]], True),
        ("min", [[4, 2, 1], [4, 4, 4]], False),
        ("min", [[1.1, 1.05, 1], [11, 2, 1]], False),  # a continued run beside a fresh one
        ("max", [[0.01, 0.01, 0.02], [0.01, 0.02, 0.02], [0.01, 0.5, 0.9]], False),  # the winner
        ("max", [[0, 1, 2], [0, -50, -900]], True),
        (None, [[0, 1e-4, 0], [0, 1e-2, 0]], False),
        ("min", [[4, 2, 1], [math.nan] * 3], False),
    ],
)
def test_would_flatten(goal, runs, expected):
    assert would_flatten([curve_of(values, symbol="●", goal=goal) for values in runs]) is expected


def test_a_window_between_two_points_shows_the_line_through_it():
    chart = own([curve_of([0, 100], first=0, every=100, evaluation=True, symbol="◆")], window=(40, 60))
    assert 35 < chart.y_range[0] <= 40
    assert 60 <= chart.y_range[1] < 70
    assert all("".join(column).strip() for column in zip(*area_of(chart), strict=True))
    assert "◆" not in "".join(area_of(chart))


def test_evaluations_are_symbols_over_training_and_lines_in_an_overlay():
    training = curve_of(falling(300, Random(1)), colour=20)
    evaluation = curve_of([5, 4, 4.5], first=100, every=100, colour=21, symbol="◆", evaluation=True)
    single = own([training, evaluation])
    assert "".join(area_of(single)).count("◆") == 3
    assert not rows_in(single, 21)
    overlay = own([evaluation, evaluation._replace(series=series_of([1, 2, 3], 100, 100), symbol="■")])
    assert "".join(area_of(overlay)).count("◆") == 3
    assert rows_in(overlay, 21)


def test_overlaid_lines_carry_their_symbols():
    curves = [curve_of([level] * 500, symbol=symbol) for level, symbol in enumerate("●■▲")]
    lines = [row for row in area_of(own(curves)) if row.strip()]
    assert [set(line) & set("●■▲") for line in lines] == [{"▲"}, {"■"}, {"●"}]


def test_marks():
    marks = (Mark(50, "best"), Mark(20, "resume"), Mark(70, "warning"), Mark(90, "error"), Mark(900, "note"))
    curve = curve_of([abs(step - 50) for step in range(101)], first=0, marks=marks)
    chart = own([curve], 105)
    axis = rows_of(chart)[-2][chart.left :]
    assert [axis.find(glyph) for glyph in "↻!✗i"] == [20, 70, 90, -1]
    assert area_of(chart)[-1].index("★") == 50


@pytest.mark.parametrize("noise", [0.02, 0.3])
def test_a_new_row_repaints_little(noise):
    values = falling(400, Random(4), noise)
    charts = [own([curve_of(values[:count])], 120, 30, growing=True) for count in range(180, 400)]
    texts = ["".join(rows_of(chart)) for chart in charts]
    changed = sorted(sum(map(str.__ne__, old, new)) for old, new in pairwise(texts))
    assert changed[len(changed) // 2] <= 8
    assert sum(cells > 36 for cells in changed) <= 8  # over 1% of the chart only when an axis moves
    assert {chart.x_range for chart in charts} == {(0, 200), (0, 250), (0, 300), (0, 400)}


def test_a_line_has_few_changes_of_style():
    chart = own([curve_of(falling(5000, Random(1), noise=0.5), colour=20)], 160, 45)
    assert sum(map(len, chart.lines)) <= 4 * 45


def test_three_hundred_styles_still_draw():
    curves = [Curve("", series_of([n, n + 1]), n % 256, "●", marks=(Mark(1, "error"),)) for n in range(300)]
    assert {len(plain(line)) for line in own(curves, smoothing=0.5).lines} == {80}
