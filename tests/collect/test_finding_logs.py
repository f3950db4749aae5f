"""Which logs are found, and which of them make a run."""

import time

import pytest

from tests.support.files import history, write_checkpoint
from tests.support.live import read_run, read_runs
from tests.support.printing import printed, with_bar, write_log
from tsmon.collect.layout import Layout
from tsmon.collect.run_set import Phase, RunSet
from tsmon.sources.local import LocalSource

OLD = time.time() - 40 * 86400
ERROR = "\nTraceback (most recent call last):\n  File 'a.py'\nValueError: no such column\n"
BAR = "".join(f"\r  {step}%|#   | {step}/100 [00:0{step}<01:00,  1.00it/s]" for step in range(8))


def test_every_old_log_beside_runs_joins_its_run(tmp_path):
    for job in range(20):
        write_checkpoint(tmp_path / f"out/{job}", 100, history(100, scale=1 + job), OLD)
        write_log(tmp_path / f"slurm-{job}.out", with_bar(history(130, scale=1 + job)), OLD + 30)
    assert [run.step for run in read_runs(tmp_path).values()] == [130] * 20


@pytest.mark.parametrize(
    "name",
    ["job.o12", "stdout.txt", "logs/job.log", "wandb/run-20260101_120000-ab12/files/output.log"],
)
def test_a_log_is_found_beside_a_run_at_any_depth(tmp_path, name):
    write_checkpoint(tmp_path / "a/b/c/d/out", 100, mtime=OLD)
    log = write_log(tmp_path / "a/b/c/d" / name, with_bar(history(130)), OLD + 30)
    run = read_run(tmp_path)
    assert (run.step, run.console_log) == (130, str(log))


def test_an_abandoned_attempt_in_wandb_is_no_run_beside_saved_ones(tmp_path):
    write_log(tmp_path / "wandb/run-1-ab/files/output.log", printed(history(30, scale=2)), OLD)
    assert list(read_runs(tmp_path)) == ["run-1-ab"]
    write_checkpoint(tmp_path / "out", 100)
    assert list(read_runs(tmp_path)) == ["out"]


@pytest.mark.parametrize(("out", "err"), [("j.out", "j.err"), ("j.o7", "j.e7"), ("stdout.txt", "stderr.txt")])
def test_the_error_stream_goes_with_the_output(tmp_path, out, err):
    write_checkpoint(tmp_path / "out", 100, mtime=OLD)
    write_log(tmp_path / out, printed(history(130)), OLD + 30)
    write_log(tmp_path / err, ERROR, OLD + 31)
    assert read_run(tmp_path).ending == "ValueError: no such column"


def test_wandbs_copy_of_a_jobs_output_is_no_second_run(tmp_path):
    write_log(tmp_path / "wandb/run-1-ab/files/output.log", printed(history(30)))
    write_log(tmp_path / "logs/slurm-1.out", with_bar(history(40)))
    assert read_run(tmp_path).step == 40


def test_a_run_that_only_evaluates_says_why_it_has_no_loss(tmp_path):
    write_checkpoint(tmp_path, 50, history(50)[-1:])
    assert read_run(tmp_path).remarks[0].startswith("No training loss was logged")


@pytest.mark.parametrize(
    ("name", "text", "step"), [("job.out", ERROR, 0), ("job.err", BAR.replace("/100", "/7"), 7)]
)
def test_a_full_bar_or_an_error_makes_a_run_only_of_a_named_log(tmp_path, name, text, step):
    log = write_log(tmp_path / name, text)
    assert (read_run(log).step, read_run(log).console_log) == (step, str(log))
    assert read_runs(tmp_path) == {}


@pytest.mark.parametrize(
    ("name", "text"), [("slurm-7.out", ERROR), ("logs/tune.e31", ERROR), ("job.out", BAR + ERROR)]
)
def test_a_likely_training_job_is_a_run_where_there_is_no_other(tmp_path, name, text):
    write_log(tmp_path / name, text)
    assert read_run(tmp_path).ending == "ValueError: no such column"
    write_checkpoint(tmp_path / "out", 100, mtime=OLD)
    assert (read_run(tmp_path).name, read_run(tmp_path).ending) == ("out", None)


def test_a_followed_log_belongs_to_the_run_that_it_is_tied_to(tmp_path):
    write_checkpoint(tmp_path / "out", 1000, mtime=OLD)
    log = write_log(tmp_path / "elsewhere/job.txt", ERROR)
    source, out = LocalSource(), str(tmp_path / "out")
    runs = RunSet(source, Layout(source, {out: out}, several=False), None, time)
    source.follow([out])
    runs.follow(str(log), out)
    while runs.phase < Phase.LOADED:
        runs.apply(source.changes(0))
        runs.read(1)
        runs.assemble(loading=True)
    assert [run.console_log for run in runs.judge(time.time(), True).values()] == [str(log)]
