"""A score against a parameter."""

import math
from random import Random

from rich.cells import cell_len

from tests.support.charts import ODD_VALUES, plain
from tsmon.charts.scatter import ScatterPoint, scatter


def point(x, *values, **named):
    return ScatterPoint(x, x if isinstance(x, str) else f"{x:g}", *values, **named)


def odd_points(random):
    def number():
        return random.choice(ODD_VALUES) if random.random() < 0.15 else random.uniform(0, 3)

    kinds = random.choice(
        ([number], [number], [number, lambda: random.choice(("a", "学習率" * 9, "", "\x1b"))])
    )
    count = random.choice((0, 1, 2, 5, 40))
    return [point(random.choice(kinds)(), number(), number(), best=not n) for n in range(count)]


def rows_of(*arguments, **options):
    return [plain(line) for line in scatter(*arguments, **options)]


def columns_of(rows, glyphs="●★"):
    return sorted(column for row in rows for column, glyph in enumerate(row) if glyph in glyphs)


def test_any_points_fill_exactly_the_size_asked_for():
    random = Random(0)
    for _ in range(500):
        width, height, ascii = random.randrange(70), random.randrange(16), random.random() < 0.3
        rows = rows_of(odd_points(random), width, height, random.random() < 0.5, ascii)
        assert list(map(cell_len, rows)) == [width] * height
        assert "".join(rows).isprintable()
        assert not ascii or "".join(rows).isascii()


def test_a_log_axis_spaces_ratios_evenly():
    points = [
        point(1e-4, 3),
        point(1e-3, 1, best=True),
        point(1e-2, 2),
        point(math.nan, 9),
    ]
    rows = rows_of(points, 45, 10, log_x=True)
    first, middle, last = columns_of(rows)
    assert abs((middle - first) - (last - middle)) <= 1
    assert columns_of(rows, "★") == [middle]
    assert rows[-1].split() == ["0.0001", "0.001", "0.01"]
    assert columns_of(rows_of(points, 45, 10))[1] < first + 6


def test_zero_stands_apart_on_a_log_axis():
    assert rows_of([point(x, 1) for x in (0.01, 0, 0.1)], 40, 8, log_x=True)[-1].split() == [
        "0",
        "0.01",
        "0.1",
    ]


def test_categories_keep_their_order_and_bars_reach_their_ends():
    rows = rows_of([point("linear", 2, spread=2), point("cosine", 3)], 40, 11)
    assert rows[-1].split() == ["linear", "cosine"]
    column = rows[0].index("┬")
    assert "".join(row[column] for row in rows[:-2]) == "┬│││●│││┴"
    assert [rows[0].split("┤")[0], rows[8].split("┤")[0]] == ["4", "0"]


def test_the_best_keeps_its_label_in_a_crowd():
    points = [point(1000 + n, 1, best=n == 24) for n in range(50)]
    assert {"1000", "1024", "1049"} <= set(rows_of(points, 40, 8)[-1].split())
