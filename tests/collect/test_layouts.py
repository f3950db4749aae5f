"""Which directories are runs, what they are called, and which of their files is current."""

import os
import time

import pytest

from tests.support.files import history, state_text, write_checkpoint, write_state
from tests.support.live import kinds, points, read_run, read_runs
from tsmon.collect.layout import Layout
from tsmon.collect.monitor import read_once
from tsmon.sources.base import Changes, FileStat

LONG_AGO = time.time() - 86400


def test_names_are_paths_below_the_path_with_the_path_in_front_when_there_are_several(tmp_path, monkeypatch):
    for name in ("runs/a", "runs/a/stage-2", "runs/sweep/run-10", "runs/sweep/run-2", "other"):
        write_checkpoint(tmp_path / name, 100)
    monkeypatch.chdir(tmp_path)
    assert list(read_runs("runs")) == ["a", "a/stage-2", "sweep/run-2", "sweep/run-10"]
    assert list(read_runs("other/")) == ["other"]
    assert list(read_runs("runs/sweep/", "other")) == ["other", "runs/sweep/run-2", "runs/sweep/run-10"]


def test_a_checkpoint_or_a_file_of_any_name_is_read_alone(tmp_path):
    write_checkpoint(tmp_path, 100)
    write_checkpoint(tmp_path, 200)
    (tmp_path / "copy.bak").write_text(state_text(history(70)))
    assert read_run(tmp_path / "checkpoint-100").step == 100
    assert read_run(tmp_path / "checkpoint-100").best.checkpoint == str(tmp_path / "checkpoint-100")
    assert read_run(tmp_path / "checkpoint-100/trainer_state.json").step == 100
    assert (read_run(tmp_path / "copy.bak").name, read_run(tmp_path / "copy.bak").step) == ("copy.bak", 70)
    assert len(read_runs(tmp_path / "checkpoint-100", tmp_path / "checkpoint-200")) == 2


def test_links_and_overlapping_paths_count_nothing_twice(tmp_path):
    root, run = tmp_path / "runs", tmp_path / "runs/model/v0-20260101-120000"
    write_checkpoint(run, 100)
    write_checkpoint(tmp_path / "elsewhere", 50)
    write_checkpoint(tmp_path / "not-asked-for", 50)
    (run / "best").symlink_to("checkpoint-100")
    (run / "up").symlink_to(tmp_path)
    (root / "a-latest").symlink_to(run)
    (root / "loop").symlink_to("loop")
    (root / "dangling").symlink_to("nowhere")
    (root / "linked").symlink_to(tmp_path / "elsewhere")
    assert list(read_runs(root)) == ["linked", "model/v0-20260101-120000"]
    assert len(read_runs(root, run, run / "checkpoint-100", root)) == 2


def test_unfinished_saves_give_rows_but_no_checkpoint(tmp_path):
    write_checkpoint(tmp_path, 100)
    write_state(tmp_path / "last-checkpoint", history(100))
    (write_checkpoint(tmp_path, 150).parent / "checkpoint-is-incomplete.txt").touch()
    write_state(tmp_path / "tmp-checkpoint-200", history(200))
    (tmp_path / "checkpoint-250").mkdir()
    (tmp_path / "checkpoint-250/config.json").write_text("{}")
    run = read_run(tmp_path)
    assert (run.step, run.checkpoints) == (200, ((100, str(tmp_path / "checkpoint-100")),))
    assert (run.best.step, run.best.checkpoint, run.best.on_disk.step) == (200, None, 100)


@pytest.mark.parametrize(("lead", "step"), [(0.5, 300), (5, 100)])
def test_between_lineages_the_newer_wins_unless_the_times_are_within_a_second(tmp_path, lead, step):
    write_checkpoint(tmp_path, 300, mtime=LONG_AGO)
    write_checkpoint(tmp_path, 100, history(100, scale=2), mtime=LONG_AGO + lead)
    run = read_run(tmp_path)
    assert (run.step, len(points(run)), len(run.checkpoints)) == (step, step // 10, 1)
    assert "mixed" in kinds(run)


def test_of_one_lineage_the_longer_wins_whatever_the_times_and_line_ends(tmp_path):
    longer = write_checkpoint(tmp_path, 3000, max_steps=9000)
    longer.write_bytes(longer.read_bytes().replace(b"\n", b"\r\n"))
    os.utime(longer, (LONG_AGO, LONG_AGO))
    write_checkpoint(tmp_path, 2000, max_steps=9000)
    run = read_run(tmp_path)
    assert (run.step, len(run.checkpoints), run.steps_per_second) == (3000, 2, None)


def test_an_empty_history_proves_no_lineage(tmp_path):
    write_checkpoint(tmp_path, 300, mtime=LONG_AGO)
    write_checkpoint(tmp_path, 3, [])
    run = read_run(tmp_path)
    assert (run.step, run.metrics, kinds(run)) == (3, {}, ["mixed"])
    assert "Nothing has been logged" in run.remarks[0]


@pytest.mark.parametrize(
    "recorded", ["out/checkpoint-100", "C:\\work\\out/x\\checkpoint-100", "/far/checkpoint-100/"]
)
def test_the_best_checkpoint_is_looked_for_in_the_runs_own_directory(tmp_path, recorded):
    rows = [
        {"step": step, "eval_f1": f1, "eval_runtime": 0.9} for step, f1 in ((50, 0.5), (100, 0.9), (150, 0.7))
    ]
    write_checkpoint(tmp_path, 100, rows[:2])
    write_checkpoint(tmp_path, 150, rows, best_metric=0.9, best_model_checkpoint=recorded)
    assert read_run(tmp_path).best[:6] == (
        "eval_f1",
        "max",
        "trainer",
        0.9,
        100,
        str(tmp_path / "checkpoint-100"),
    )


def test_a_leftover_with_the_best_steps_name_is_not_offered(tmp_path):
    write_checkpoint(tmp_path, 100, history(100, scale=3), mtime=LONG_AGO)
    rows = [*history(100), {"step": 150, "eval_loss": 9.0}]
    write_checkpoint(tmp_path, 150, rows, best_metric=rows[-2]["eval_loss"], best_global_step=100)
    best = read_run(tmp_path).best
    assert (best.step, best.checkpoint, best.on_disk.step) == (100, None, 150)


def test_a_missing_path_is_named_and_the_rest_is_read(tmp_path):
    write_checkpoint(tmp_path / "here", 100)
    snapshot = read_once([str(tmp_path / "gone"), str(tmp_path / "here")])
    assert [run.step for run in snapshot.runs] == [100]
    assert [(notice.kind, notice.path) for notice in snapshot.notices] == [
        ("missing", str(tmp_path / "gone"))
    ]


def test_reading_changes_nothing_on_disk(tmp_path):
    write_checkpoint(tmp_path, 100)

    def stamps():
        return {path: path.stat().st_ctime_ns for path in (tmp_path, *tmp_path.rglob("*"))}

    before = stamps()
    assert read_run(tmp_path).step == 100
    assert stamps() == before


def test_a_followed_file_that_is_no_log_is_no_problem(tmp_path):
    layout = Layout(None, {}, several=False)
    layout.apply(Changes({}, {str(tmp_path / "a.txt"): FileStat(1, 1.0, 1.0, 1)}, False))
    assert not layout.unlistable
