"""Charts as pictures."""

import struct
from random import Random
from xml.etree import ElementTree

import pytest

from tests.support.charts import curve_of, falling, odd_curves, series_of
from tsmon.charts.figure import Panel, inline_svg, render
from tsmon.charts.spec import ChartOptions, ExpectedRange

pytest.importorskip("matplotlib")


def texts_of(svg):
    elements = ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")
    return [element.text.replace("\xa0", " ") for element in elements]


def test_a_slide():
    picture = render([Panel("loss", [curve_of(falling(100, Random(0)))], ChartOptions())], r"$\bad$", "png")
    assert struct.unpack(">II", picture[16:24]) == (1920, 1080)


def test_names_stay_text():
    names = [r"$\frac$", "</svg><script>", "_hidden", "学習率", "a: #1f2328"]
    svg = inline_svg(
        [curve_of([1, 2], label=name, symbol="●") for name in names], ChartOptions(), "$x_1$ & y"
    )
    assert {*names, "$x_1$ & y"} <= set(texts_of(svg))
    assert svg.startswith("<svg")
    assert "<style" not in svg
    assert "currentColor" in svg


def test_it_says_what_it_did_to_the_data():
    band = series_of([0, 1]), series_of([2, 3])
    curves = [
        curve_of(falling(500, Random(0), 0.3), label="a"),
        curve_of([1, 2], label="b", band=band, outlook=ExpectedRange(900, 1, 2)),
    ]
    said = " ".join(texts_of(inline_svg(curves, ChartOptions(), "loss")))
    assert all(words in said for words in ("trend", "mean ± sd", "expected range"))
    assert "trend" not in inline_svg(curves[:1], ChartOptions(trend=False), "loss")


def test_a_long_run_makes_a_small_file():
    assert len(inline_svg([curve_of(falling(200_000, Random(0), 0.3))], ChartOptions(), "loss")) < 100_000


def test_any_curves_can_be_drawn():
    random = Random(0)
    for _ in range(20):
        view = ChartOptions(
            log_y=random.random() < 0.5, clip=random.random() < 0.3, focus=random.random() < 0.3
        )
        assert "loss" in texts_of(inline_svg(odd_curves(random), view, "loss"))
