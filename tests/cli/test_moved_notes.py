"""Notes, tags and hiding go with a run that is moved, and with no other."""

import json
import os
import shutil
import subprocess
import time

import pytest

from tests.support.cli import TSMON
from tests.support.files import history, restore_real, write_checkpoint
from tests.support.sshd import needs_sshd, serving
from tsmon.analysis.notes import IN_DOUBT
from tsmon.collect.monitor import read_once
from tsmon.userdata import merged_files, notes_file
from tsmon.userdata.notebook import Notebook

OLD = time.time() - 86400
MINE, NOTHING = ("mine", ["x"], True), ("", [], False)


@pytest.fixture(autouse=True)
def runs(tsmon, tmp_path):
    finished(tmp_path / "runs" / "a")
    tsmon("note", "runs/a", "mine", "--tag", "x", "--hide")
    return tmp_path / "runs"


def finished(run, scale=1, at=OLD, pace=None):
    for step in (50, 100):
        save(run, step, scale, at, pace, max_steps=100)


def save(run, step, scale=1, at=OLD, pace=None, **fields):
    """With a `pace`, its evaluations take times of their own, as real ones do."""
    rows = history(step, scale=scale)
    for row in rows:
        if pace and "eval_runtime" in row:
            row["eval_runtime"] = round(pace + row["step"] / 7000, 4)
    write_checkpoint(run, step, rows, mtime=at + step, **fields)


def applied(path="runs", follows=False):
    """The runs by name, as a command has them, or as a monitor does, which saves what it finds."""
    notebook = Notebook(30)
    if follows:
        notebook.follow(lambda: None)
    runs = notebook.apply(read_once([path])).runs
    assert notebook.close(30) is None
    return {os.path.basename(run.path): run for run in runs}


def notes(tsmon, path="runs"):
    found = tsmon("ls", path, "--json", "--all").json["runs"]
    return {os.path.basename(run["path"]): (run["note"], run["tags"], run["hidden"]) for run in found}


def shell(line):
    subprocess.run(line, shell=True, check=True)


def stored(path):
    entries = notes_file.read(notes_file.default_directory()).entries.values()
    return [entry for entry in entries if entry.path == str(path) and entry.words]


@pytest.mark.parametrize(
    ("line", "path"),
    [
        ("mv runs/a runs/b", "runs"),
        ("mv runs/a runs/b", "runs/b"),
        ("mv runs/a runs/b && mkdir runs/a", "runs"),
        ("mv runs/a b", "b"),
        ("mv runs/a b && mkdir runs/a", "b"),
        ("cp -a runs/a b && rm -r runs/a", "b"),
        ("mkdir b && tar -C runs/a -c . | tar -C b -x && rm -r runs/a", "b"),
        ("rm -r runs/a/checkpoint-100 && mv runs/a runs/b", "runs"),
        ("mv runs/a b && ln -s ../b runs/a", "b"),
    ],
)
def test_they_follow_a_move_that_nothing_saw(tsmon, line, path):
    time.sleep(0.02)  # file times are coarser than the clock
    shell(line)
    assert notes(tsmon, path) == {"b": MINE}


@pytest.mark.parametrize("copy", ["cp -r", "cp -a", "cp -al"])
def test_a_copy_beside_its_original_gets_none_but_its_checkpoints_are_kept(tsmon, copy):
    shell(f"{copy} runs/a runs/b")
    assert notes(tsmon) == {"a": MINE, "b": NOTHING} and notes(tsmon, "runs/b") == {"b": NOTHING}
    assert applied()["b"].said == applied("runs/b")["b"].said == ("#x", "mine")


def test_nor_does_a_backup_of_a_run_that_is_then_tagged_and_deleted(tsmon):
    shell("cp -a runs/a runs/b")
    tsmon("note", "runs/a", "--tag", "junk")
    shutil.rmtree("runs/a")
    assert notes(tsmon) == {"b": NOTHING} and "mine" in tsmon("note").out


@pytest.mark.parametrize("name", ["a", "b"])
def test_a_rerun_or_a_copy_that_nothing_tells_apart_gets_none_but_says_so(tsmon, runs, name):
    shutil.rmtree(runs / "a")
    finished(runs / name, at=OLD + 3600)
    assert notes(tsmon) == {name: NOTHING}
    assert "mine" in applied()[name].said and IN_DOUBT in applied()[name].remarks


def test_the_times_of_evaluations_tell_a_copy_from_a_rerun(tsmon, runs):
    finished(runs / "b", scale=2, pace=3)
    tsmon("note", "runs/b", "timed")
    time.sleep(0.02)
    shell("cp -r runs/b runs/c && rm -r runs/b")
    finished(runs / "b", scale=2, at=OLD + 3600, pace=3.001)
    found = applied()
    assert (found["c"].note, found["b"].said, found["b"].remarks) == ("timed", (), found["c"].remarks)


def test_real_runs_keep_their_own_notes_in_a_move_that_loses_file_times(tsmon, tmp_path):
    restore_real(tmp_path / "real", "sweep")
    names = list(applied("real"))
    for name in names:
        tsmon("note", f"real/sweep/{name}", name)
    time.sleep(0.02)
    shell("cp -r real/sweep archive && rm -r real")
    assert len(names) > 3 and {name: run.note for name, run in applied("archive").items()} == {
        n: n for n in names
    }


@pytest.mark.parametrize("scale", [1, 2], ids=["same seed", "other rows"])
def test_a_monitor_on_the_next_run_at_its_path_takes_nothing(tsmon, runs, scale):
    shell("mv runs/a runs/b")
    finished(runs / "a", scale, at=OLD + 3600)
    assert applied("runs/a", follows=True)["a"].tags == ()
    tsmon("note", "runs/a", "second")
    assert notes(tsmon, "runs/b") == {"b": MINE}
    assert notes(tsmon) == {"a": ("second", [], False), "b": MINE}


@pytest.mark.parametrize("name", ["live", "done"])
def test_they_outlast_every_checkpoint_of_their_time(tsmon, runs, name):
    save(runs / "live", 100, scale=2)
    tsmon("note", "runs/live", "promising")
    save(runs / "live", 300, scale=2)
    shutil.rmtree(runs / "live" / "checkpoint-100")
    os.rename(runs / "live", runs / name)
    assert applied()[name].note == "promising"


def test_a_rerun_that_got_further_does_not_take_those_of_a_run_that_was_set_aside(tsmon, runs):
    save(runs / "out", 100, scale=2)
    tsmon("note", "runs/out", "died")
    shell("mv runs/out runs/v1")
    save(runs / "out", 300, scale=2, at=OLD + 3600)
    applied("runs/out", follows=True)
    assert (applied()["out"].note, applied()["v1"].note) == ("", "died")


def test_they_stay_with_a_run_that_is_resumed_from_an_earlier_checkpoint(tsmon, runs):
    rows = history(50) + history(100, scale=0.9)[6:]
    write_checkpoint(runs / "a", 100, rows, mtime=OLD + 3600, max_steps=100)
    assert applied()["a"].note == "mine"


def test_a_run_that_started_from_a_deleted_one_gets_none(tsmon, runs):
    time.sleep(0.02)
    shell("mkdir runs/b && cp -a runs/a/checkpoint-50 runs/b && rm -r runs/a")
    write_checkpoint(runs / "b", 100, history(50) + history(100, scale=0.9)[6:], max_steps=100)
    assert notes(tsmon) == {"b": NOTHING} and "mine" in applied()["b"].said


def test_two_machines_with_one_home_and_other_runs_at_one_path_keep_their_own(tsmon, runs):
    shell("mv runs first")
    finished(runs / "a", scale=2)
    tsmon("note", "runs/a", "second")
    for this, other, note in (("first", "second", "mine"), ("second", "first", "second")):
        shell(f"mv runs {other} && mv {this} runs")
        assert applied(follows=True)["a"].note == note


def test_they_stay_when_state_files_take_over_from_a_rounded_log(tsmon, runs):
    rows = [{"loss": f"{row['loss']:.4g}", "epoch": str(row["epoch"])} for row in history(40, 10, 0, 2)]
    (runs / "b").mkdir()
    (runs / "b" / "train.log").write_text("".join(f"{row}\n" for row in rows))
    tsmon("note", "runs/b", "early")
    (runs / "b" / "train.log").unlink()
    save(runs / "b", 100, scale=2, at=time.time())
    assert applied()["b"].note == "early"


def test_nor_does_a_checkpoint_that_is_taken_out(tsmon):
    shell("mkdir runs/b && mv runs/a/checkpoint-100 runs/b")
    assert notes(tsmon) == {"a": MINE, "b": NOTHING} and notes(tsmon, "runs/b") == {"b": NOTHING}


def test_nor_does_the_run_that_takes_its_place(tsmon, runs):
    shell("mv runs/a runs/b")
    finished(runs / "a", scale=2)
    assert notes(tsmon) == {"a": NOTHING, "b": MINE}


def test_two_runs_can_change_places_and_change_back(tsmon, runs):
    finished(runs / "b", scale=2)
    tsmon("note", "runs/b", "other", "--tag", "y")
    for mine, other in ("ba", "ab"):
        shell("cd runs && mv a c && mv b a && mv c b")
        tsmon("note", "runs", "--untag", "z")  # any edit saves what was found
        assert notes(tsmon) == {mine: MINE, other: ("other", ["y"], False)}
        assert [entry.note.value for entry in stored(runs / mine)] == ["mine"]


def test_an_edit_after_a_move_adds_to_what_followed(tsmon, runs):
    shell("mv runs/a runs/b")
    tsmon("note", "runs/b", "--tag", "y", "--show")
    assert tsmon("note").out == f"{runs}/b  #x #y mine\n"


def test_the_note_of_a_deleted_run_at_the_new_path_is_neither_lost_nor_passed_on(tsmon, runs):
    finished(runs / "b", scale=2)
    tsmon("note", "runs/b", "other")
    shell("rm -r runs/a && mv runs/b runs/a")
    assert notes(tsmon) == {"a": ("other", [], False)} and "mine" in tsmon("note").out


def test_those_of_a_folder_follow_its_runs_only_if_it_is_gone(tsmon, runs):
    for scale, name in enumerate(("old/b", "old/c", "new/d"), 2):
        finished(runs / name, scale)
    tsmon("note", "runs/old", "junk", "--hide")
    shell("mv runs/old/b runs/new && mv runs/a .")
    junk = ("junk", [], True)
    assert notes(tsmon) == {"b": NOTHING, "c": junk, "d": NOTHING}
    tsmon("note", "runs", "--untag", "z")
    shell("mv runs/old runs/new/older")
    assert notes(tsmon) == {"b": NOTHING, "c": junk, "d": NOTHING}


def test_a_folders_note_keeps_beside_a_runs_own_and_after_the_run_has_left(tsmon, runs):
    finished(runs / "sweep" / "b", scale=2)
    tsmon("note", "runs/sweep", "checkpoint-50 of each", "--tag", "paper")
    tsmon("note", "runs/sweep/b", "noisy")
    assert applied()["b"].said == ("#paper", "checkpoint-50 of each", "noisy")
    shell("mv runs/sweep runs/sweep-v1")
    finished(runs / "sweep" / "c", scale=3)
    assert "checkpoint-50 of each" in applied(follows=True)["b"].said
    assert "checkpoint-50 of each" in applied()["b"].said


@pytest.fixture
def format_1(runs):
    """A note on runs/old, as a release that went by inodes left it."""
    finished(runs / "old", scale=2)
    info = (runs / "old" / "checkpoint-100" / "trainer_state.json").stat()
    values = {"note": "from before", "stamp": f"{info.st_ino}@{info.st_ctime}"}
    entry = {"tags": {}, "hidden": None} | {name: {"time": OLD, "value": one} for name, one in values.items()}
    path = os.path.join(notes_file.default_directory(), "1-format-1.json")
    with open(path, "w") as file:
        json.dump({"format": 1, "paths": {str(runs / "old"): entry}}, file)
    return path


def test_a_note_of_format_1_finds_a_run_that_had_been_renamed(tsmon, runs, format_1):
    shell("mv runs/old runs/v1")
    finished(runs / "old", scale=3)
    applied("runs/old", follows=True)
    assert (applied()["old"].note, applied()["v1"].note) == ("", "from before")


@pytest.mark.parametrize("line", ["true", "rm -r runs/old/checkpoint-100"])
def test_a_note_of_format_1_gains_an_identity_and_its_file_stays(tsmon, runs, format_1, line):
    shell(line)
    assert applied(follows=True)["old"].note == "from before"
    shell("cp -a runs/old runs/new && rm -r runs/old")
    for tag in "pqr":
        tsmon("note", "runs/a", "--tag", tag)
    assert applied()["new"].note == "from before" and os.path.exists(format_1)


def test_a_run_with_only_a_log_is_known_by_that(tsmon, tmp_path):
    (tmp_path / "died").mkdir()
    (tmp_path / "died" / "trainer_log.jsonl").write_text(
        '{"current_steps": 10, "total_steps": 90, "loss": 2.0}\n'
    )
    tsmon("note", "died", "out of memory")
    shell("mv died oom")
    assert notes(tsmon, "oom") == {"oom": ("out of memory", [], False)}


def test_watch_sees_a_move_that_keeps_no_file(tsmon, background, runs):
    write_checkpoint(runs / "live", 100, history(100, scale=2))
    tsmon("note", "runs/live", "promising")
    watch = background(*TSMON, "watch", "runs")
    watch.says("watching")
    write_checkpoint(runs / "live", 200, history(200, scale=2))
    shutil.rmtree(runs / "live" / "checkpoint-100")
    os.rename(runs / "live", runs / "done")
    watch.until(lambda: stored(runs / "done"))
    assert not stored(runs / "live")


def test_a_monitor_saves_only_what_is_new(tsmon, runs):
    before = merged_files.list_files(notes_file.default_directory())
    applied(follows=True)
    assert merged_files.list_files(notes_file.default_directory()) == before
    save(runs / "a", 150, max_steps=150)
    applied(follows=True)
    shell("rm -r runs/a/checkpoint-100 runs/a/checkpoint-50 && mv runs/a runs/b")
    assert applied()["b"].note == "mine"


@needs_sshd
def test_they_follow_a_move_on_a_server(tsmon, tmp_path):
    with serving(tmp_path / "ssh") as server:
        server.add_host("box")
        finished(server.home("box") / "runs" / "a")
        tsmon("note", "box:runs/a", "mine", "--tag", "x", "--hide")
        os.rename(server.home("box") / "runs" / "a", server.home("box") / "runs" / "b")
        assert notes(tsmon, "box:runs") == notes(tsmon, "box:runs/b") == {"b": MINE}
