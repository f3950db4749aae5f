"""Live logs, merged onto the saved history."""

import json
import os
import random
import shutil
import time

import pytest

from tests.support.files import (
    CORPUS,
    PROJECT,
    history,
    needs_corpus,
    restore_real,
    write_checkpoint,
    write_state,
)
from tests.support.live import kinds, points, read_run, read_runs, watching
from tests.support.printing import factory_lines, printed, with_bar, write_log
from tsmon.collect.monitor import read_once
from tsmon.formats import log_formats

CONSOLE = PROJECT / "tests" / "fixtures" / "console"
CAPTURES = sorted(path for path in CONSOLE.glob("v*/*.log") if path.with_suffix(".json").exists())


@pytest.fixture
def earlier():
    return time.time() - 60


def append(path, text):
    with open(path, "a") as file:
        file.write(text)


def steps(run):
    return [step for step, _ in points(run)]


@pytest.mark.parametrize("capture", CAPTURES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_real_console_output_continues_the_saved_history(tmp_path, earlier, capture):
    state = json.loads(capture.with_suffix(".json").read_text())
    rows = [row for row in state["log_history"] if "loss" in row]
    last_saved = rows[(len(rows) - 1) * 2 // 3]
    saved = [row for row in state["log_history"] if row["step"] <= last_saved["step"]]
    fields = {name: state[name] for name in ("max_steps", "logging_steps")}
    write_checkpoint(
        tmp_path / "out/run", last_saved["step"], saved, earlier, epoch=last_saved["epoch"], **fields
    )
    write_checkpoint(tmp_path / "out/other", 100, mtime=earlier)
    shutil.copyfile(capture, tmp_path / "slurm-1.out")

    other, run = read_runs(tmp_path / "out", tmp_path / "slurm-1.out").values()
    assert (other.logs, run.logs) == ((), (str(tmp_path / "slurm-1.out"),))
    assert steps(run)[: len(rows)] == [row["step"] for row in rows]
    for (step, loss), row in zip(points(run), rows, strict=False):
        assert loss == (row["loss"] if step <= last_saved["step"] else pytest.approx(row["loss"], rel=1e-3))
    assert len(run.checkpoints) == 1
    assert (run.ending is not None) == capture.stem.startswith("traceback")


def test_a_console_log_is_a_run_of_its_own_until_a_checkpoint_matches_it(tmp_path):
    (tmp_path / "out").mkdir()
    log = tmp_path / "nohup.out"
    log.write_text("loading\n")
    with watching(tmp_path / "out", log) as live:
        assert live.until(lambda now: now.notices).runs == ()
        append(log, printed(history(90)))
        assert live.until_run(lambda run: len(points(run)) == 9).path == str(log)
        write_checkpoint(tmp_path / "out", 100)
        append(log, printed(history(130)[len(history(90)) :]))
        run = live.until_run(lambda run: run.step == 130)
    assert (run.path, steps(run), run.estimated_from) == (
        str(tmp_path / "out"),
        list(range(10, 131, 10)),
        101,
    )


def test_a_log_inside_the_run_directory_is_found_before_any_checkpoint(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/train.log").write_text(printed(history(30)))
    (tmp_path / "a/pip.log").write_text("Collecting torch\n")
    assert (read_run(tmp_path).name, len(points(read_run(tmp_path)))) == ("a", 3)


def test_old_logs_beside_a_runs_directory_are_read(tmp_path):
    write_checkpoint(tmp_path / "runs/a", 100)
    for job in (1, 2):
        (tmp_path / f"slurm-{job}.out").write_text(printed(history(50, scale=1 + job)))
        os.utime(tmp_path / f"slurm-{job}.out", (1e9, 1e9))
    assert sorted(read_runs(tmp_path)) == ["runs/a", "slurm-1.out", "slurm-2.out"]


def test_one_log_of_a_whole_sweep_is_assigned_to_its_runs(tmp_path, earlier):
    write_checkpoint(tmp_path / "out/a", 100, mtime=earlier)
    write_checkpoint(tmp_path / "out/b", 100, history(100, scale=2), mtime=earlier)
    log = tmp_path / "sweep.log"
    log.write_text(printed(history(120) + history(140, scale=2) + history(30, scale=3)))
    first, second, third = read_runs(tmp_path / "out", log).values()
    assert (first.step, second.step, len(points(third))) == (120, 140, 3)
    assert first.findings == second.findings == ()


def test_the_log_of_a_resumed_job_is_assigned_to_the_run_that_it_carries_on(tmp_path, earlier):
    write_checkpoint(tmp_path / "out/a", 100, mtime=earlier)
    write_checkpoint(tmp_path / "out/b", 300, history(300, scale=2), mtime=earlier)
    log = tmp_path / "slurm-2.out"
    log.write_text(printed(history(130)[len(history(100)) :]))
    resumed, other = read_runs(tmp_path / "out", log).values()
    assert (steps(resumed), resumed.resumes, other.step) == (list(range(10, 131, 10)), (110,), 300)


def test_a_restart_supersedes_a_finished_run_before_it_saves(tmp_path, earlier):
    write_checkpoint(tmp_path, 1000, mtime=earlier)
    (tmp_path / "trainer_log.jsonl").write_text(factory_lines(history(1000) + history(30, scale=2)))
    run = read_run(tmp_path)
    assert (run.state, steps(run), run.best, run.checkpoints) == ("running", [10, 20, 30], None, ())
    assert (kinds(run), run.resumes) == (["mixed"], ())


def test_the_log_of_an_earlier_run_is_left_out(tmp_path, earlier):
    log = tmp_path / "trainer_log.jsonl"
    log.write_text(factory_lines(history(500, scale=2)))
    os.utime(log, (earlier, earlier))
    write_checkpoint(tmp_path, 100)
    assert read_run(tmp_path).step == 100


def test_a_jsonl_log_gives_rows_speed_and_eta_but_its_last_row_is_no_end(tmp_path):
    log = tmp_path / "trainer_log.jsonl"
    lines = factory_lines(history(1000))
    cut = lines.index('{"current_steps": 510') + 30
    with watching(tmp_path) as live:
        log.write_text(lines[:cut])
        run = live.until_run(lambda run: run.step == 500)
        assert (run.steps_per_second, run.max_steps, run.findings, run.remarks) == (1, 1000, (), ())
        assert run.eta_seconds == pytest.approx(500, abs=10)
        append(log, lines[cut:])
        assert live.until_run(lambda run: run.step == 1000).state == "running"


@pytest.mark.parametrize("kept", [0, 3])
def test_a_truncated_log_loses_nothing_and_is_named(tmp_path, kept):
    log = tmp_path / "trainer_log.jsonl"
    rows = history(200, eval_every=0)
    log.write_text(factory_lines(rows[:10]))
    with watching(tmp_path) as live:
        live.until_run(lambda run: run.step == 100)
        log.write_text(factory_lines(rows[:kept]))
        run = live.until_run(lambda run: run.findings)
        assert (len(points(run)), str(log) in run.findings[0].message) == (10, True)
        append(log, factory_lines(rows[10:]))
        assert steps(live.until_run(lambda run: run.step == 200)) == list(range(10, 201, 10))


def test_a_deleted_log_loses_nothing(tmp_path, earlier):
    write_checkpoint(tmp_path, 50, mtime=earlier)
    (tmp_path / "trainer_log.jsonl").write_text(factory_lines(history(90)))
    with watching(tmp_path) as live:
        live.until_run(lambda run: run.step == 90)
        (tmp_path / "trainer_log.jsonl").unlink()
        write_checkpoint(tmp_path, 60)
        assert live.until_run(lambda run: len(run.checkpoints) == 2).step == 90


def test_a_file_with_a_logs_name_and_other_content_is_no_run(tmp_path):
    (tmp_path / "logging.jsonl").write_text('{"role": "user", "content": "hi"}\n')
    snapshot = read_once([str(tmp_path)])
    assert (snapshot.runs, snapshot.notices, snapshot.jobs) == ((), (), {})


def test_event_files_are_found_in_the_logging_dir_that_the_arguments_name(tmp_path):
    run = restore_real(tmp_path, "v4.44-plain")
    for late in (
        run / "trainer_state.json",
        run / "train_results.json",
        run / "checkpoint-300/trainer_state.json",
    ):
        late.unlink()
    shutil.move(run / "runs", tmp_path / "boards")
    shutil.copytree(restore_real(tmp_path / "other", "dpo") / "runs", tmp_path / "boards/dpo")
    assert read_run(run).step < 300

    for folder in (run, *run.glob("checkpoint-*")):
        (folder / "training_args.bin").unlink()
    (run / "args.json").write_text(json.dumps({"output_dir": "v4.44-plain", "logging_dir": "./boards"}))
    assert (read_run(run).state, read_run(run).step) == ("finished", 300)
    assert read_run(run).times.at(300) is not None


@pytest.mark.parametrize("seed", range(4))
def test_reading_logs_in_any_pieces_gives_the_same_runs(tmp_path, earlier, monkeypatch, seed):
    restore_real(tmp_path, "resumed")
    write_state(tmp_path / "jsonl", history(100), earlier)
    (tmp_path / "jsonl/trainer_log.jsonl").write_text(factory_lines(history(150) + history(170)[12:]))
    (tmp_path / "console").mkdir()
    shutil.copyfile(CONSOLE / "v5/resumed.log", tmp_path / "console/train.log")

    def read():
        return {name: (run.step, run.metrics, run.resumes) for name, run in read_runs(tmp_path).items()}

    at_once = read()
    rng = random.Random(seed)
    small = {each.name: each._replace(slice_bytes=rng.randint(20, 900)) for each in log_formats.LOG_FORMATS}

    def in_small_slices(*names):
        found = log_formats.format_by_name(*names)
        return found and small[found.name]

    monkeypatch.setattr("tsmon.frameworks.files.format_by_name", in_small_slices)
    assert len(at_once) == 3
    assert read() == at_once


def test_the_saved_history_shows_before_a_large_log_has_been_read(tmp_path, earlier):
    write_checkpoint(tmp_path, 100, mtime=earlier)
    (tmp_path / "train.log").write_text(printed(history(150)) + ("x" * 99 + "\n") * 100_000)
    with watching(tmp_path) as live:
        live.until_run(lambda run: run.step == 150)
    first = next(snapshot for snapshot in live.seen if snapshot.runs)
    assert (first.runs[0].step, first.loading) == (100, True)


@needs_corpus
def test_every_public_jsonl_log_gives_the_losses_in_it():
    checked = 0
    for log in CORPUS.rglob("trainer_log.jsonl"):
        if log.read_text().startswith("{"):
            lines = [json.loads(line) for line in log.read_text().splitlines()]
            if losses := [
                (line["current_steps"], line["loss"]) for line in lines if line.get("loss") is not None
            ]:
                checked += 1
                assert points(read_run(log))[-1] == losses[-1], log
    assert checked >= 10


def test_the_summary_of_a_first_launch_does_not_end_its_extension(tmp_path, earlier):
    summary = {"step": 100, "epoch": 1.0, "train_runtime": 9.0, "train_loss": 2.0}
    write_log(tmp_path / "train.log", with_bar([*history(100), summary], 100), earlier)
    write_checkpoint(tmp_path, 200)
    assert (read_run(tmp_path).state, read_run(tmp_path).max_steps) == ("running", 1000)


def test_an_extensions_log_is_assigned_to_the_finished_run(tmp_path, earlier):
    write_checkpoint(tmp_path / "out", 100, mtime=earlier, max_steps=100)
    log = write_log(tmp_path / "slurm-2.out", with_bar(history(130)[len(history(100)) :]))
    run = read_run(tmp_path / "out", log)
    assert (run.state, run.step, run.max_steps) == ("running", 130, 1000)


def test_a_job_that_shares_its_first_row_with_a_sibling_does_not_take_it_over(tmp_path, earlier):
    first, own = history(10), history(80, scale=2)[1:]
    write_checkpoint(tmp_path / "out/a", 1000, mtime=earlier)
    log = write_log(tmp_path / "slurm-2.out", printed(first))
    with watching(tmp_path / "out", log) as live:
        live.until(lambda now: any(run.logs for run in now.runs))
        append(log, printed(own))
        live.until(lambda now: len(now.runs) == 2)
        write_checkpoint(tmp_path / "out/b", 50, first + own[:5])
        live.until(lambda now: [run.step for run in now.runs] == [1000, 80])
    assert {snapshot.runs[0].state for snapshot in live.seen if snapshot.runs} == {"finished"}


@pytest.mark.parametrize("with_its_own_log", [False, True])
def test_after_a_clone_a_failed_attempts_log_does_not_beat_the_finished_run(
    tmp_path, earlier, with_its_own_log
):
    write_checkpoint(tmp_path, 1000, mtime=earlier)
    write_log(tmp_path / "slurm-1.out", with_bar(history(30, scale=2)), earlier + 0.2)
    if with_its_own_log:
        write_log(tmp_path / "slurm-2.out", with_bar(history(1000)), earlier + 0.1)
    assert (read_run(tmp_path).state, read_run(tmp_path).step) == ("finished", 1000)


@pytest.mark.parametrize(
    ("name", "form", "saved", "expected"),
    [
        ("train.log", with_bar, 200, 40),
        ("trainer_log.jsonl", factory_lines, 200, 40),
        ("train.log", printed, 1000, 40),
        ("train.log", printed, 200, 200),  # its other rows may be in a buffer
    ],
)
def test_a_rerun_that_logs_the_same_rows_is_a_new_launch(tmp_path, name, form, saved, expected):
    write_checkpoint(tmp_path, saved, mtime=time.time() - 300)
    write_log(tmp_path / name, form(history(40)))
    assert (read_run(tmp_path).state, read_run(tmp_path).step) == ("running", expected)


@pytest.mark.parametrize("cleared", [False, True])
def test_a_rerun_over_the_same_log_is_followed_live(tmp_path, earlier, cleared):
    run = tmp_path / "run"
    write_checkpoint(run, 1000, mtime=earlier)
    log = write_log(run / "trainer_log.jsonl", factory_lines(history(1000)), earlier)
    with watching(tmp_path) as live:
        live.until_run(lambda run: run.state == "finished")
        if cleared:
            shutil.rmtree(run)
        write_log(log, factory_lines(history(20)))
        live.until_run(lambda run: run.findings or run.step == 20)
        time.sleep(1.1)  # rows that come sooner may be the rest of a copy
        append(log, factory_lines(history(40)[2:]))
        assert steps(live.until_run(lambda run: (run.state, run.step) == ("running", 40))) == [10, 20, 30, 40]


def test_a_log_in_the_parent_directory_goes_to_the_nested_run_that_wrote_it(tmp_path, earlier):
    write_checkpoint(tmp_path, 1000, mtime=earlier)
    write_checkpoint(tmp_path / "run-0", 100, history(100, scale=2), mtime=earlier)
    write_log(tmp_path / "train.log", with_bar(history(130, scale=2)))
    assert sorted(run.step for run in read_runs(tmp_path).values()) == [130, 1000]


def test_a_nested_runs_event_file_makes_that_run_and_leaves_its_parent_alone(tmp_path):
    write_checkpoint(tmp_path / "out", 1000, mtime=1e9)
    (events,) = restore_real(tmp_path, "killed").glob("runs/*")
    shutil.copytree(events, tmp_path / "out/killed/logs")
    runs = read_runs(tmp_path / "out")
    assert {name: run.step for name, run in runs.items()} == {"killed": 185, "out": 1000}


def test_of_two_logs_of_one_job_the_furthest_counts_and_a_link_is_no_third(tmp_path, earlier):
    write_checkpoint(tmp_path / "run", 100, mtime=earlier)
    write_log(tmp_path / "run/train.log", with_bar(history(170)), time.time() - 30)
    write_log(tmp_path / "run/nohup.out", with_bar(history(110)))
    assert (read_run(tmp_path).step, read_run(tmp_path).resumes) == (170, ())
    write_log(tmp_path / "other/slurm-1.out", with_bar(history(50, scale=2)))
    (tmp_path / "other/latest.log").symlink_to("slurm-1.out")
    assert read_run(tmp_path / "other").step == 50


def test_a_job_that_died_has_no_eta_and_shows_no_token_in_its_error(tmp_path):
    token = "hf_" + "x" * 34
    error = f"Traceback (most recent call last):\n  File 'a.py'\nOSError: cannot push with {token}\n"
    run = read_run(write_log(tmp_path / "job.out", with_bar(history(30)) + "\n" + error))
    ending = run.ending
    assert (run.steps_per_second, run.eta_seconds) == (1, None)
    assert ending.startswith("OSError: cannot push with ")
    assert token not in ending
