"""A terminal shows a bar only as it was at each capture, and rows still get their own steps."""

import pytest

from tsmon.collect.logs.launches import RowSpacing
from tsmon.collect.logs.step_estimates import Steps, steps_in_terminal
from tsmon.formats.console.parser import ConsoleParser


def placed(*printed, digits=None):
    """Each item is a row's step, or in a list the step that the bar showed."""
    parser, steps = ConsoleParser(), Steps([])
    for item in printed:
        if isinstance(item, list):
            text = f"\r  1%|#  | {item[0]}/9000 [00:09<05:00,  6.00it/s]"
        else:
            epoch = round(item / 1779, digits) if digits else f"{item / 1779:.4g}"
            text = f"\r{ {'loss': 1 + 1 / item, 'epoch': epoch} }\n"
        parser.feed(text.encode())
        if parser.facts.printed:
            steps = steps_in_terminal(parser.facts.printed[0], RowSpacing(), steps)
    return steps.of_rows


@pytest.mark.parametrize("digits", [None, 2])
@pytest.mark.parametrize(
    "printed",
    [
        ([7], 10, [13]),
        ([7], 10, [13], [19], 20, [25], 30, [31]),
        (10, 20, 30, 40, 50, [53]),  # one capture
        ([3], 5, 10, [11], 15, [17], 135, 140, [142]),  # a gap
        ([7], 10, [13], [19], 20, [25], 30, [31], 40, [44], 90, 100, [101], 110, [115]),
        ([2003], 2025, [2031], 2050, [2052], [2070], 2075, [2088]),  # a resume
        ([33], 37, [40], [71], 74, [75], [109], 111, [112]),
        ([497], 500, [503], [999], 1000, [1006], 1500, [1502], 2000),
    ],
)
def test_each_row_gets_its_own_step(printed, digits):
    steps = [one.step for one in placed(*printed, digits=digits)]
    assert steps == [item for item in printed if isinstance(item, int)]


def test_a_row_at_the_first_step_is_off_the_interval():
    assert [one.step for one in placed([0], 1, [4], 10, [12], 20, 30, [33])] == [1, 10, 20, 30]


def test_steps_are_estimates_until_only_one_interval_fits():
    assert all(one.estimated for one in placed([7], 10, [13]))
    assert not any(one.estimated for one in placed([7], 10, [13], [19], 20, [25], 30, [31]))
