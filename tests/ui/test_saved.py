import json
from pathlib import Path

import pytest

from tests.support.files import PROJECT
from tsmon.ui.choices import Choices
from tsmon.userdata.saved_choices import ChoicesFile

FORMAT_1 = (PROJECT / "tests" / "fixtures" / "views" / "format-1.json").read_text()
PATHS = ["gpu1:out", "/data/runs/"]
CHOSEN = Choices(
    marks={"/data/runs/a": 0, "gpu1:/home/me/out/b": 2},
    baseline="/data/runs/a",
    metric="eval_f1",
    ranked_on="eval_f1",
    flipped=frozenset(["eval_gen_len"]),
    sort="param:learning_rate",
    reverse=True,
    log_y=True,
    smoothing=0.9,
    clip=False,
    axis="epoch",
)


def stored(content):
    file = Path(ChoicesFile(PATHS).file)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(content)
    return file


def test_format_1_is_read_from_where_it_was_written():
    assert stored(FORMAT_1).name == "a7d28c95.json"
    assert ChoicesFile(PATHS).load(Choices()) == CHOSEN


def test_each_set_of_paths_has_its_own_view():
    saved = ChoicesFile(PATHS)
    saved.save(CHOSEN)
    assert json.loads(Path(saved.file).read_text()) == json.loads(FORMAT_1)
    assert list(Path(saved.file).parent.iterdir()) == [Path(saved.file)]
    assert ChoicesFile(PATHS[::-1]).load(Choices()) == CHOSEN
    assert ChoicesFile(PATHS[:1]).load(Choices()) == Choices()


def test_nothing_is_written_while_nothing_is_chosen():
    saved = ChoicesFile(PATHS)
    saved.save(saved.load(Choices()))
    assert not Path(saved.file).parent.exists()


@pytest.mark.parametrize(
    "content", ["", FORMAT_1[:80], "[]", "\0" * 50, "[" * 10**5, '{"format": "1"}'], ids=len
)
def test_a_damaged_file_is_no_error(content):
    stored(content)
    assert ChoicesFile(PATHS).load(Choices()) == Choices()


def test_a_bad_field_spoils_only_itself():
    wrong = {"marks": {"a": -1}, "axis": [], "smoothing": 7, "flipped": [1]}
    stored(json.dumps(json.loads(FORMAT_1) | wrong))
    state = ChoicesFile(PATHS).load(Choices())
    assert (state.marks, state.axis, state.smoothing, state.metric) == ({}, "step", 0, "eval_f1")


def test_a_later_format_is_left_alone():
    file = stored('{"format": 2}')
    saved = ChoicesFile(PATHS)
    assert saved.load(Choices()) == Choices()
    saved.save(CHOSEN)
    assert file.read_text() == '{"format": 2}'


def test_a_home_that_cannot_be_written_is_no_error(tmp_path, monkeypatch):
    (tmp_path / ".local").write_text("a file, so that even root can make no directory here")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_STATE_HOME")
    saved = ChoicesFile(PATHS)
    assert saved.file.startswith(f"{tmp_path}/.local/state/tsmon/")
    saved.save(CHOSEN)
    assert saved.load(Choices()) == Choices()
