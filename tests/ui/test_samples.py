import random
import shutil
import sys

import pytest

from tests.support.reading import COMPLETIONS, one_run, shows, until, write_samples
from tests.support.screen import Screen
from tsmon.present.capabilities import Capabilities
from tsmon.ui.screens import samples


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(samples, "LISTING_PAUSE", 0.05)


def opened(run, size=(80, 24)):
    return Screen(one_run(run), size).press("v")


def selected(screen):
    return next(line for line in screen.lines if line.startswith(">")).split()[1:]


def test_real_samples_by_step_best_and_worst_first(tmp_path):
    shutil.copytree(COMPLETIONS, tmp_path / "completions")
    screen = shows(opened(tmp_path), "step 150 live", "reward correctness brevity advantage completion")
    shows(screen.press("left"), "step 40 best first", "w42 w9 w18 w33")
    assert selected(screen) == ["0.938", "0", "0.938", "0.498", "(empty)"]
    assert selected(screen.press("s")) == ["0.875", "0", "0.875", "-1.50", "w2"]
    assert "3 of 8" in screen.click(5, 5).text
    shows(screen.press("[", "["), "step 2 worst first")
    shows(screen.press("0"), "step 150 live")
    assert screen.press("v").lines[0].startswith(" tsmon")


def test_it_follows_new_steps_until_a_sample_is_chosen(tmp_path):
    screen = shows(opened(tmp_path), "no sampled completions", "log_completions=True")
    write_samples(tmp_path, 1, completion=["one", "uno"], score=[1, 0])
    shows(screen, "step 1 live", "uno").press("down")
    write_samples(tmp_path, 2, completion=["two"], score=[1])
    assert selected(shows(screen, "file 1 of 2")) == ["0", "uno"]
    shows(screen.press("right", "right"), "step 2 live", "two")


def test_a_half_written_file_leaves_the_step_before_on_screen(tmp_path):
    write_samples(tmp_path, 1, completion=["one"], score=[1])
    newest = write_samples(tmp_path, 2, completion=["two"], score=[1])
    whole = newest.read_bytes()
    newest.write_bytes(whole[:300])
    screen = shows(opened(tmp_path), "completions_00002.parquet: incomplete", "step 1", "one")
    newest.write_bytes(whole)
    assert "incomplete" not in shows(screen, "step 2", "two").text


def test_a_damaged_step_is_named_and_can_be_passed(tmp_path):
    for step in (1, 2, 3):
        write_samples(tmp_path, step, completion=[f"text {step}"])
    (tmp_path / "completions" / "completions_00002.parquet").write_bytes(b"PAR1 damage PAR1")
    screen = shows(opened(tmp_path, (40, 10)), "text 3")
    shows(screen.press("left"), "completions_00002.parquet: damaged")
    assert ".parquet" not in shows(screen.press("left"), "text 1").text


@pytest.mark.parametrize("size", [(40, 10), (80, 24), (160, 45)])
def test_a_long_completion_can_be_read_to_its_end(tmp_path, size):
    long = "\n".join(f"thought {number}" for number in range(200))
    write_samples(
        tmp_path, 1, completion=[long + "\nthe answer", "short"], score=[1, 0], solution=["42", "43"]
    )
    screen = shows(opened(tmp_path, size), "its start", "thought 0")
    assert "a question" in screen.press("enter").text
    assert "the answer ─ solution" in screen.press("G").prose
    assert "short" in screen.press("n").text
    assert selected(screen.press("escape")) == ["0", "short"]


def test_without_the_library_one_line_says_how_to_install_it(tmp_path, monkeypatch):
    write_samples(tmp_path, 1, completion=["one"])
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    shows(opened(tmp_path).press("left", "enter", "s"), "install tsmon with its [samples] extra")


def test_hostile_text_and_any_keys_at_any_size(tmp_path):
    rng = random.Random(0)
    texts = ["[@click=app.quit]x[/x]\x1b[2J\x1b]52;c;aGk=\x07", "漢字" * 900, "\u202e\r\t", "", None]
    scores = [2.0, float("inf") * 0, -1e300, None, float("-inf")]
    for step in (1, 2):
        write_samples(tmp_path, step, completion=texts, **{"\x1b[1m[b]": scores, "other": scores})
    screen = shows(opened(tmp_path), r"[@click=app.quit]x[/x]\x1b[2J\x1b]52;c;aGk=\x07")
    screen.update(capabilities=Capabilities(0, ascii=True, utf8=False))
    for _ in range(12):
        screen.resize((rng.randint(10, 120), rng.randint(3, 30)))
        screen.press(*rng.choices(["up", "down", "pagedown", "G", "left", "]", "s", "S", "n", "enter"], k=4))
        assert until(screen, lambda: screen.app.screen.page.ranked).text.isascii()
