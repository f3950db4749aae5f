"""`tsmon note`, and what notes and hiding do to the other commands."""

import os
import shutil
import subprocess
import time

import pytest

from tests.support.cli import TSMON
from tests.support.files import history, write_checkpoint
from tests.support.sshd import needs_sshd, serving
from tests.support.watching import gone_nan
from tests.support.weights import with_weights

OLD = time.time() - 86400


@pytest.fixture(autouse=True)
def runs(tmp_path):
    write_checkpoint(tmp_path / "runs" / "good", 100, mtime=OLD, max_steps=100)
    write_checkpoint(tmp_path / "runs" / "old" / "nan", 150, gone_nan(150), mtime=OLD, max_steps=150)
    write_checkpoint(tmp_path / "runs" / "old" / "stale", 100, history(100, scale=0.5), mtime=OLD)
    write_checkpoint(tmp_path / "runs" / "older", 100, history(100, scale=2), mtime=OLD, max_steps=100)
    return with_weights(tmp_path / "runs")


def listed(tsmon, *words, field="name"):
    return [run[field] for run in tsmon("ls", "--json", *(words or ["runs"])).json["runs"]]


def test_a_note_and_tags_are_kept_outside_the_run(tsmon, runs):
    before = sorted(runs.rglob("*"))
    written = tsmon("note", "runs/good/", "too slow: é \x1b[2J", "--tag", "#b,a", "--tag", "c")
    assert written == (0, f"{runs}/good  #a #b #c too slow: é \\x1b[2J\n", "")
    tsmon("note", "runs/good", "--untag", "c")
    assert listed(tsmon, field="tags") == [["a", "b"], [], [], []]
    assert listed(tsmon, field="note")[0] == "too slow: é \x1b[2J"
    assert "a,b   too slow" in tsmon("ls", "runs", "--fields", "tags,note").out
    assert tsmon("note").out == tsmon("note", "runs/good").out != ""
    assert listed(tsmon, "runs", "--where", "#a note=*slow*") == ["good"]
    assert sorted(runs.rglob("*")) == before


def test_a_replaced_note_is_printed_once_more(tsmon):
    tsmon("note", "runs/good", "first")
    assert tsmon("note", "runs/good", "--", "--second").err == "tsmon: the note was: first\n"
    assert tsmon("note", "runs/good", "") == (0, "", "tsmon: the note was: --second\n")


@pytest.mark.parametrize(
    "path", ["link/good", "runs/good/checkpoint-100", "runs/good/checkpoint-100/trainer_state.json"]
)
def test_every_path_of_a_run_leads_to_the_same_note(tsmon, tmp_path, path):
    (tmp_path / "link").symlink_to("runs")
    tsmon("note", path, "mine")
    assert listed(tsmon, field="note")[0] == listed(tsmon, "link", field="note")[0] == "mine"


def test_a_note_on_a_checkpoint_says_which_one_du_must_keep(tsmon):
    tsmon("note", "runs/good/checkpoint-100/", "in the paper")
    (checkpoint,) = tsmon("du", "runs/good", "--json").json["runs"][0]["checkpoints"]
    assert "named in your note" in checkpoint["keep"]


def test_a_hidden_folder_is_left_out_everywhere_and_counted(tsmon):
    assert tsmon("check", "runs").code == 1
    tsmon("note", "runs/old", "--hide")
    for command in ("ls", "check", "compare", "export", "plot", "best", "du"):
        result = tsmon(command, "runs")
        assert result.code == 0 and "old/" not in result.out
        assert "2 hidden runs left out" in result.err
    assert listed(tsmon) == ["good", "older"]
    assert listed(tsmon, "runs", "--all", field="hidden") == [False, True, True, False]
    assert listed(tsmon, "runs", "--where", "hidden") == ["old/nan", "old/stale"]
    assert tsmon("check", "runs/old").code == 0 and tsmon("check", "runs/old", "--all").code == 1


def test_the_latest_word_on_hiding_wins(tsmon):
    tsmon("note", "runs/old", "--hide")
    tsmon("note", "runs/old/nan", "--show")
    assert listed(tsmon) == ["good", "old/nan", "older"]
    tsmon("note", "runs/good", "--hide")
    tsmon("note", "runs", "--show")
    assert len(listed(tsmon)) == 4


def test_runs_inherit_from_folders_but_not_from_runs(tsmon, runs):
    write_checkpoint(runs / "good" / "nested", 50)
    tsmon("note", "runs/old/nan", "own")
    tsmon("note", "runs/old", "first try", "--tag", "v1")
    tsmon("note", "runs/old/nan", "--untag", "v1")
    tsmon("note", "runs/good", "--tag", "baseline")
    assert listed(tsmon, field="note") == ["", "", "own", "first try", ""]
    assert listed(tsmon, field="tags") == [["baseline"], [], [], ["v1"], []]


def test_a_hidden_run_comes_back_when_it_trains_again(tsmon, runs):
    tsmon("note", "runs/old", "--hide")
    time.sleep(0.02)  # file times are coarser than the clock
    write_checkpoint(runs / "old" / "stale", 150, history(150, scale=0.5))
    write_checkpoint(runs / "old" / "new", 50)
    assert listed(tsmon) == ["good", "old/new", "old/stale", "older"]
    assert tsmon("note", "runs/old/stale").out == ""
    assert "1 run still training" in tsmon("note", "runs/old/new", "--hide").err


def test_the_note_of_a_deleted_run_can_be_read_and_cleared(tsmon, runs):
    tsmon("note", "runs/good", "gone for good")
    shutil.rmtree(runs / "good")
    assert "gone for good" in tsmon("note", "runs/good").out
    assert tsmon("note", "runs/good", "").code == 0 and tsmon("note").out == ""


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["runs/god", "text"], "runs/god"),
        (["runs/good", "two", "words"], "in quotes"),
        (["runs/good", "--tag", "two words"], "is not a tag"),
        (["runs/good", "--hide", "--show"], "not allowed with"),
        (["--hide"], "name the PATH"),
    ],
)
def test_bad_usage_stores_nothing(tsmon, words, complaint):
    result = tsmon("note", *words)
    assert result.code == 2 and complaint in result.err
    assert not os.path.exists(os.environ["XDG_DATA_HOME"])


def test_a_failure_to_save_is_an_error(tsmon, tmp_path, monkeypatch):
    (tmp_path / "data").write_text("a file")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    complaint = f"tsmon: the notes were not saved in {tmp_path}/data/tsmon/notes: Not a directory\n"
    assert tsmon("note", "runs/good", "text") == (2, "", complaint)
    assert tsmon("ls", "runs").code == 0


def test_watch_is_silent_about_hidden_runs_until_they_train(tsmon, background, runs):
    write_checkpoint(runs / "live", 150, gone_nan(150))
    tsmon("note", "runs/live", "--hide")
    watch = background(*TSMON, "watch", "runs", "--json")
    watch.says("watching 4 runs")
    write_checkpoint(runs / "live", 200, gone_nan(200))
    watch.until(lambda: watch.events)
    assert (watch.events[0]["event"], watch.events[0]["step"]) == ("checkpoint", 200)
    assert "1 hidden run left out" in watch.err


def test_programs_that_save_at_once_lose_nothing(tsmon):
    tags = [f"t{number}" for number in range(4)]
    programs = [
        subprocess.Popen([*TSMON, "note", "runs/good", "--tag", tag], stdout=subprocess.DEVNULL)
        for tag in tags
    ]
    assert [program.wait() for program in programs] == [0] * 4
    assert listed(tsmon, field="tags")[0] == tags


@needs_sshd
def test_notes_on_remote_runs_stay_on_this_machine(tsmon, tmp_path, runs):
    with serving(tmp_path / "ssh") as server:
        server.add_host("box")
        shutil.copytree(runs, server.home("box") / "runs")
        assert tsmon("note", "box:runs/good", "far away").code == 0
        tsmon("note", "box:~/runs/old", "--hide")
        assert listed(tsmon, f"box:{server.home('box')}/runs", field="note") == ["far away", ""]
        assert os.listdir(server.home("box")) == ["runs"]
    assert listed(tsmon, field="note") == [""] * 4
