"""Jobs that die or hang before their first row, beside other runs and other programs."""

import time

import pytest

from tests.support.files import history, write_checkpoint
from tests.support.live import read_run, read_runs, watching
from tests.support.printing import factory_lines, with_bar, write_log

LAST_WEEK = time.time() - 7 * 86400
TIME_LIMIT = "\nslurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***\n"
TORCH = "/env/torch/nn/modules/module.py"


def died(script, within="/env/json/decoder.py"):
    return (
        f'Traceback (most recent call last):\n  File "/home/a/{script}", line 20, in <module>\n'
        f'  File "{within}", line 9, in load\nMemoryError: no room\n'
        "srun: error: n1: task 0: Exited with exit code 1\n"
    )


def statuses(folder):
    return {name: run.status for name, run in read_runs(folder).items()}


@pytest.fixture
def project(tmp_path):
    write_checkpoint(tmp_path / "out", 1000, mtime=LAST_WEEK)
    return tmp_path


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("slurm-8.out", died("train.py", TORCH)),
        ("slurm-8.out", died("main.py", TORCH)),
        ("logs/job.log", died("run_sft.py")),
        ("train.log", died("main.py", TORCH)),
        ("job.err", "finetune.py: error: unrecognized arguments: --x\n"),
        ("job.err", "job.sh: line 9:  42 Killed       python train_lora.py --r 8\n"),
    ],
)
def test_a_death_while_loading_is_a_failed_run(project, name, text):
    write_log(project / name, text, time.time() - 86400)
    assert statuses(project) == {"out": "finished", name: "failed"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("slurm-8.out", died("main.py")),
        ("slurm-8.out", died("evaluate.py", TORCH)),
        ("slurm-8.out", died("prepare_train_data.py")),
        ("worker.log", died("main.py", TORCH)),
        ("download.log", "\r  0%|   | 0/77 [00:00<?, ?it/s]"),
    ],
)
def test_another_programs_is_none(project, name, text):
    write_log(project / name, text)
    assert statuses(project) == {"out": "finished"}


def test_a_failed_start_is_history_once_a_later_job_trains_unless_that_is_its_sibling(project):
    for name in ("slurm-6.out", "slurm-7_3.out"):
        write_log(project / name, died("train.py", TORCH), LAST_WEEK - 86400)
    assert statuses(project) == {"out": "finished", "slurm-7_3.out": "failed"}


@pytest.mark.parametrize("within", [TORCH, "/env/transformers/trainer.py"])
def test_it_is_not_the_death_of_a_run_that_was_training_meanwhile(tmp_path, within):
    write_checkpoint(tmp_path / "out", 100, mtime=time.time() - 60)
    write_log(tmp_path / "slurm-7.out", with_bar(history(130)), time.time() - 10)
    write_log(tmp_path / "slurm-8.out", died("train.py", within), time.time() - 5)
    assert statuses(tmp_path) == {"out": "running", "slurm-8.out": "failed"}


@pytest.mark.parametrize("within", [TORCH, "/env/transformers/trainer.py"])
def test_it_is_the_ending_of_a_run_that_was_waiting_for_its_resume(tmp_path, within):
    write_checkpoint(tmp_path / "out", 100, mtime=LAST_WEEK)
    write_log(tmp_path / "slurm-7.out", with_bar(history(130)) + TIME_LIMIT, LAST_WEEK + 30)
    write_log(tmp_path / "slurm-8.out", died("train.py", within))
    assert read_run(tmp_path).ending == "MemoryError: no room"


@pytest.mark.parametrize(("label", "total"), [("Train: ", 480), ("", 1000)])
def test_a_training_bar_that_never_moves_is_a_run(project, label, total):
    write_log(project / "job.log", f"\r{label}  0%|   | 0/{total} [00:00<?, ?it/s]", time.time() - 86400)
    run = read_runs(project)["job.log"]
    assert (run.status, run.step, run.max_steps) == ("stale", 0, total)


def test_a_new_job_that_only_wandb_logs_is_a_run_before_its_first_save(project):
    write_log(project / "wandb/run-1-ab/files/output.log", with_bar(history(30, scale=2)), LAST_WEEK - 900)
    write_log(project / "wandb/run-2-cd/files/output.log", with_bar(history(30, scale=3)) + died("a.py"))
    assert statuses(project) == {"out": "finished", "run-2-cd": "failed"}


@pytest.mark.parametrize("launcher", [True, False])
@pytest.mark.parametrize("appends", [True, False])
def test_two_deaths_in_one_log_are_told_apart(tmp_path, appends, launcher):
    error = died("train.py") if launcher else died("train.py").partition("srun")[0]
    log = write_log(tmp_path / "job.log", error, time.time() - 900)
    with watching(tmp_path) as live:
        first = live.until_run(lambda run: run.ending).log_ending
        write_log(tmp_path / "new", error * appends + "loading\n" + error, time.time() - 600).replace(log)
        second = live.until_run(lambda run: run.log_ending and run.log_ending != first).log_ending
        assert second._replace(launch="") == first._replace(launch="")


@pytest.mark.parametrize("path", [".", "out"])
@pytest.mark.parametrize(("scale", "status"), [(1, "failed"), (2, "running")])
def test_a_crash_before_the_first_save_is_found_by_the_rows_in_a_folder_of_logs(
    tmp_path, path, scale, status
):
    write_log(tmp_path / "out/trainer_log.jsonl", factory_lines(history(40)))
    write_log(tmp_path / "logs/job.log", with_bar(history(40, scale=scale)) + died("a.py"))
    runs = statuses(tmp_path / path)
    assert (runs["out"], len(runs)) == (status, 2 if (path, scale) == (".", 2) else 1)
