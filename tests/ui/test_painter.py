import random

import pyte

from tests.support.screen import Screen
from tsmon.charts.palette import run_colour
from tsmon.present.capabilities import Capabilities, detect
from tsmon.present.lines import fit, plain, text, width_of, wrap
from tsmon.ui.terminal.painter import Painter, Pen, adapt, rows_of
from tsmon.ui.terminal.tty import Pacer


def cells(screen):
    rows = ([screen.buffer[y][x] for x in range(screen.columns)] for y in range(screen.lines))
    return [
        [(c.data, c.fg, c.bold, c.reverse) if c.data != " " or c.reverse else None for c in row]
        for row in rows
    ]


def test_patching_gives_the_same_screen_as_painting_afresh(sweep):
    chance = random.Random(0)
    screen, painter, patched = Screen(sweep), Painter(), pyte.Screen(80, 24)
    for _ in range(60):
        rows = list(screen.press(chance.choice([*"jkcmfhl]ye?s/:", "space", "escape"])).app.frame)
        rows[3] = chance.choice([rows[3], *rows_of([text("学習 rate"), text("a学")])])
        pyte.Stream(patched).feed(painter.changes(rows, Capabilities()))
        fresh = pyte.Screen(80, 24)
        pyte.Stream(fresh).feed(Painter().changes(rows, Capabilities()))
        assert cells(patched) == cells(fresh)
        assert patched.display[-1].rstrip() == screen.lines[-1]


def test_only_changed_cells_are_sent():
    painter = Painter()
    painter.changes(rows_of([text("x" * 100 + "1.234"), text("same")]), Capabilities())
    assert (
        painter.changes(rows_of([text("x" * 100 + "1.239"), text("same")]), Capabilities()) == "\x1b[1;105H9"
    )
    assert painter.changes(rows_of([text("x" * 100 + "1.239"), text("same")]), Capabilities()) == ""


def test_markers_along_a_curve_take_one_change_of_colour_and_are_sent_once():
    painter, row = Painter(), [("⠄⠄", Pen(69)), ("◆", Pen(178))] * 9
    sent, screen = painter.changes([row], Capabilities()), pyte.Screen(40, 1)
    pyte.Stream(screen).feed(sent)
    assert screen.display[0].rstrip() == "⠄⠄◆" * 9 and sent.count("38;5;") == 2
    assert "◆" not in painter.changes([[("⠄⡀", Pen(69)), *row[1:]]], Capabilities())


def test_raw_text_that_reaches_the_painter_is_still_spelt_out():
    assert "\x1b]" not in Painter().changes([[("\x1b]0;title\x07", Pen())]], Capabilities())


def test_sixteen_colours_still_tell_the_first_runs_apart():
    for light in (False, True):
        row = [("x", Pen(run_colour(place, light))) for place in range(4)]
        assert len({pen.colour for _, pen in adapt(row, Capabilities(16, light))}) == 4


def test_wide_characters_are_measured_in_cells():
    for width in range(1, 12):
        assert width_of(fit(text("学習率abc"), width)) == width
    assert [plain(line) for line in wrap(text("学習率 is too high"), 9)] == ["学習率 is", "too high"]


def test_what_the_environment_says_of_the_terminal():
    def look(**environ):
        return detect({"TERM": "xterm-256color", **environ}, ascii=False, theme="auto")

    assert look() == look(LANG="en_GB.utf8") == look(NO_COLOR="") == Capabilities()
    assert look(LC_ALL="C", LANG="en_GB.UTF-8") == Capabilities(ascii=True, utf8=False)
    assert look(TERM="linux") == Capabilities(colours=16, ascii=True)


def test_a_held_key_on_a_slow_link_leaves_no_backlog():
    link, frame = 32_000, 5_000  # bytes a second, and of a redrawn chart
    for answers in (True, False):
        pacer, free_at, due = Pacer(), 0.0, []
        if answers:
            pacer.answered()
        for tick in range(500):
            now = tick / 100
            while due and due[0] <= now:
                due.pop(0)
                pacer.answered()
            if not pacer.delay(now):
                free_at = max(free_at, now) + frame / link
                due += [free_at] * pacer.sent(frame, now)
            assert now < 1 or free_at - now < 0.35
        assert free_at > 4.8


def test_a_terminal_that_keeps_up_is_never_made_to_wait():
    pacer = Pacer()
    pacer.answered()
    for tick in range(100):
        assert pacer.delay(tick / 100) == 0
        assert pacer.sent(8_000, tick / 100)
        pacer.answered()
