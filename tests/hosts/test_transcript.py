"""Captures of a terminal become one launch's log, with no row lost, none twice and nothing of the shell's."""

import random

import pytest

from tsmon.hosts.multiplexers import unwrapped
from tsmon.hosts.transcript import GAP, Transcript

TYPED = "ada@box:~$ python train.py"
TRACEBACK = [
    "Traceback (most recent call last):",
    '  File "/home/ada/train.py", line 9, in <module>',
    "    trainer.train()",
    "ValueError: no more data",
]
REPORT = [*TRACEBACK, "=" * 60, "Root Cause (first observed failure):", "[0]:", "  rank : 1", "=" * 60]
SUMMARY = "{'train_runtime': '9.1', 'train_samples_per_second': '88', 'epoch': '3'}"


def row(step):
    return f"{{'loss': '{1 / step:.4g}', 'learning_rate': '0.001', 'epoch': '{step / 100}'}}"


def rows(first, last):
    return [row(step) for step in range(first, last + 1)]


def bar(step):
    return f"{step // 10:3}%|##        | {step}/1000 [00:07<01:00,  6.10it/s]"


def transcript(is_typed=True, is_first=False):
    return Transcript(["python train.py"], is_typed, is_first)


def shown(log):
    """What is left of each line when a terminal has drawn it."""
    return [line.rpartition("\r")[2] for line in log.rstrip("\r\n").split("\n")]


def followed(*captures, last=None):
    its = transcript()
    return shown("".join(map(its.add, captures)) + (its.finish(last) if last else ""))


@pytest.mark.parametrize(
    "earlier",
    [
        ["ada@box:~$ export TOKEN=secret", TYPED],
        [TYPED, *rows(1, 30), *TRACEBACK, bar(30), TYPED],
        ["~/work on main", "λ python train.py"],
        ["ada@box:~$ go"],
        ["ada@box:~$ ./retry.sh", *rows(1, 9), *REPORT],
        ["ada@box:~$ for lr in 1 2; do python train.py; done", *rows(1, 9), SUMMARY, bar(1000)],
        ["ada@box:~$ python train.py || python train.py", *rows(1, 9), *TRACEBACK, bar(9)],
        [*rows(1, 9), bar(9) + "sweep.sh: line 3:  512 Killed      python other.py"],
    ],
)
def test_what_came_before_the_launch_is_left_out(earlier):
    own = ["loading", *rows(1, 3), bar(3)]
    assert followed([*earlier, *own]) == own
    assert followed(earlier, [*earlier, "load"], [*earlier, *own]) == own


@pytest.mark.parametrize("count", [0, 1, 30])
def test_a_launch_gets_no_more_than_it_has_written(count):
    printed = [f"Step {step},\tLoss: 0.5\n" for step in range(1, 31)]
    lines = "".join(["$ for i in 1 2; do python train.py; done\n", *printed, *printed[:count]]).expandtabs()
    log = transcript().add(lines.split("\n"), len("".join(printed[:count])))
    assert log.split() == "".join(printed[:count]).split()


def test_a_typed_command_owns_all_that_follows_it():
    own = [*rows(1, 3), SUMMARY, "recall@10: 45%", "evaluating"]
    assert followed([TYPED, *own]) == own


def test_without_its_beginning_only_what_is_plainly_training_is_taken():
    assert followed(["λ go", "private", *rows(7, 9), bar(9)]) == [GAP, *rows(7, 9), bar(9)]


@pytest.mark.parametrize(
    "words",
    [[*TRACEBACK, bar(3)], TRACEBACK, REPORT, [bar(3) + "Killed"], [bar(3) + "^C"], ["Segmentation fault"]],
)
@pytest.mark.parametrize("after", [["~/work on main", "λ"], ["ada@box:~$ cat old.log", *rows(50, 60)]])
def test_of_what_follows_the_end_only_the_last_words_are_taken(words, after):
    log = followed([TYPED, *rows(1, 2), bar(2)], last=[TYPED, *rows(1, 3), *words, *after])
    assert log == [*rows(1, 3), *words]


def test_what_was_typed_while_it_was_suspended_is_left_out():
    its, before = transcript(), [TYPED, *rows(1, 2), bar(2) + "^Z", "[1]+  Stopped    python train.py"]
    log = its.add([TYPED, row(1), bar(1)]) + its.finish([*before, "ada@box:~$"])
    log += its.add([*before, "ada@box:~$ cat old.log", row(77), "ada@box:~$ fg", "python train.py", row(3)])
    assert shown(log) == [*rows(1, 2), bar(2) + "^Z", row(3)]


def test_lines_that_scrolled_away_or_were_cleared_are_a_gap():
    assert followed([TYPED, *rows(1, 3)], rows(8, 9)) == [*rows(1, 3), GAP, *rows(8, 9)]
    assert followed([TYPED, *rows(1, 3)], [TYPED, row(1), row(5)]) == [*rows(1, 3), GAP, row(5)]


def test_rows_that_come_back_after_a_full_screen_program_are_not_taken_again():
    other = [[f"frame {frame} line {line}" for line in range(200)] for frame in range(3)]
    log = followed([TYPED, *rows(1, 3)], *other, [TYPED, *rows(1, 5)])
    assert [line for line in log if "loss" in line] == rows(1, 5)
    assert TYPED not in log


def test_a_line_that_is_drawn_over_repeats_no_row():
    log = followed([TYPED, "status: 1", *rows(1, 2)], [TYPED, "status: 2", *rows(1, 3)])
    assert log == ["status: 1", *rows(1, 3)]


def test_an_inner_bar_does_not_hide_the_training_bar():
    inner = " 50%|#####     | 2/4 [00:00<00:00,  9.00it/s]"
    assert followed([TYPED, row(1), bar(1), inner], [TYPED, row(1), bar(2), ""]) == [row(1), bar(2)]


@pytest.mark.parametrize("seed", range(20))
def test_any_overlapping_captures_give_each_line_once(seed):
    chance, its, printed, log = random.Random(seed), transcript(), [], ""
    earlier = [TYPED, *rows(1, 200), "^C", TYPED]  # the same seed gave the same rows
    for step in range(1, 200):
        printed += [row(step), *["a warning that repeats", ""][: chance.randrange(3)]]
        if step == 1 or chance.random() < 0.5 or step % 5 == 4:
            first, *others = [*earlier, *printed, bar(step), ""][-chance.randrange(25, 400) :]
            log += its.add([first[chance.randrange(5) :], *others])
    assert list(filter(None, shown(log))) == [*filter(None, printed), bar(199)]


@pytest.mark.parametrize("width", range(20, 70))
def test_rows_that_screen_has_wrapped_are_joined(width):
    lines = [row(3), row(7), "saved"]
    cut = [line[at : at + width].rstrip() for line in lines for at in range(0, len(line), width)]
    assert unwrapped(cut, width) == lines
