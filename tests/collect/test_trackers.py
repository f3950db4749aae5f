"""Runs of W&B, MLflow and trackio, from their folders."""

import json
import math
import sys
from contextlib import closing

import pytest

from tests.support.clock import START, SteppedReader
from tests.support.files import CORPUS, write_checkpoint
from tests.support.trackers import (
    MLFLOW_TABLES,
    RUN_ID,
    TRACKIO_TABLES,
    database,
    exited,
    logged,
    started,
    trackio_log,
    wandb_file,
)
from tsmon.collect.monitor import read_once

NOW = int(START * 1000)
PUBLIC = CORPUS.parent / "trainers"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def runs_in(path):
    return {run.name: run for run in read_once([str(path)]).runs}


def by_name(snapshot):
    return sorted(snapshot.runs, key=lambda run: run.name)


def lines(*steps):
    return "".join(f"{NOW + index} {1 / (index + 1)} {step}\n" for index, step in enumerate(steps))


def mlflow_database(path):
    connection = database(path, MLFLOW_TABLES)
    for name, status, stage in (
        ("a", "RUNNING", "active"),
        ("b", "FAILED", "active"),
        ("c", "FAILED", "deleted"),
    ):
        connection.execute(
            "INSERT INTO runs VALUES (?, ?, ?, ?, NULL, ?)", (name * 32, name, status, NOW, stage)
        )
        for step, point in enumerate([(2.0, 0), (0, 1), (sys.float_info.max, 0), (0.5, 0)]):
            row = point[0], NOW + step, name * 32, step, point[1]
            connection.execute("INSERT INTO metrics VALUES ('loss', ?, ?, ?, ?, ?)", row)
    return closing(connection)


@pytest.mark.parametrize(
    ("case", "name", "loss", "step"),
    [
        ("wandb/Nadav-out__nanoGPT", "mini-gpt", "train/loss", 7000),
        ("wandb/BullsEye268__da6401_assignment3", "2025-05-16 11:09:17", "train_loss_step", 20730),
        ("mlflow/Awritrojit__AIOPS_learning_mnist", "spiffy-snail-442", "train_loss", 9),
    ],
)
def test_public_runs(case, name, loss, step):
    if not (PUBLIC / case).exists():
        pytest.skip("needs the public runs")
    (run,) = runs_in(PUBLIC / case).values()
    assert (run.name, run.roles.loss, run.step, run.state) == (name, loss, step, "finished")


def test_a_wandb_run_has_its_console_and_no_secret(tmp_path):
    data = wandb_file(started("", lr=0.1, api_key="k" * 40), *logged({"loss": 2}, {"loss": 1}), exited(0))
    console = "".join(f"Epoch 1, Step {step}, Loss: 0.{99 - step}\n" for step in range(1, 30))
    write(tmp_path / "wandb/run-1-x", {"run-x.wandb": data, "files/output.log": console})
    (run,) = runs_in(tmp_path).values()
    assert (run.name, run.params, run.state) == ("run-1-x", {"lr": 0.1}, "finished")
    assert run.console_log.endswith("output.log")


def wandb_part(folder, start, steps, *ending):
    rows = logged(*({"_step": step, "loss": 1 / (step + 1)} for step in steps))
    write(
        folder / f"wandb/run-2024010{start}_120000-x",
        {"run-x.wandb": wandb_file(started(""), *rows, *ending)},
    )


@pytest.mark.parametrize("code", [0, 1])
def test_a_resumed_wandb_run_is_one_run_with_the_ending_of_its_last_part(tmp_path, code):
    wandb_part(tmp_path, 1, range(5), exited(code))
    wandb_part(tmp_path, 2, (), exited(code))
    wandb_part(tmp_path, 3, range(5, 9))
    (run,) = runs_in(tmp_path).values()
    assert (list(run.metrics["loss"].steps), run.resumes, run.status) == ([*range(9)], (5,), "running")
    wandb_part(tmp_path, 4, range(3))
    assert sorted(run.step for run in runs_in(tmp_path).values()) == [2, 8]


def test_a_trainer_run_that_also_logs_to_wandb_is_one_run(tmp_path):
    write_checkpoint(tmp_path / "out", 50)
    data = wandb_file(started("x", output_dir="out", logging_steps=10), *logged({"train/loss": 2}))
    write(tmp_path, {"wandb/run-1-x/run-x.wandb": data})
    assert [(run.name, run.framework.name) for run in runs_in(tmp_path).values()] == [("out", "transformers")]


def test_mlflows_file_store_is_followed_to_its_end(tmp_path):
    folder = tmp_path / "mlruns/1" / RUN_ID
    meta = "lifecycle_stage: {}\nrun_name: tiny\nstatus: {}\n".format
    write(folder, {"meta.yaml": meta("active", 1), "metrics/train/loss": lines(1, 2) + f"{NOW} 0.3"})
    write(folder, {"params/lr": "1e-05", "params/hub": "{'token': 'abc', 'private': True}"})
    write(folder, {"metrics/.DS_Store": b"\0\n", "artifacts/events.out.tfevents.1.a": "copy"})
    write(folder.parent, {f"models/m-{RUN_ID}/metrics/loss": lines(1, 2, 3)})
    reader = SteppedReader(tmp_path)
    run = reader.run_after(0)
    assert (run.name, run.step, run.params) == ("tiny", 2, {"hub.private": True, "lr": 1e-05})
    assert (list(run.metrics), run.findings) == (["train/loss"], ())
    write(folder, {"meta.yaml": meta("active", 4), "metrics/val loss": lines(2)})
    run = reader.run_after(1)
    assert (run.roles.val_loss, run.failure.message) == ("val loss", "MLflow recorded the run as failed")
    write(folder, {"meta.yaml": meta("deleted", 4)})
    assert not runs_in(tmp_path)


@pytest.mark.parametrize(
    ("logged_steps", "unit", "steps"),
    [
        ([0, 0, 0], "row", [1, 2, 3]),
        ([0, 50, 0, 50], "row", [1, 2, 3, 4]),  # a batch's number
        ([1, 2, 3, 0], "step", [1, 2, 3, 3]),  # a closing value
        ([1, 2, 3, 2], "step", [1, 2]),  # a resume
    ],
)
def test_mlflows_steps(tmp_path, logged_steps, unit, steps):
    write(tmp_path / RUN_ID, {"metrics/loss": lines(*logged_steps)})
    (run,) = runs_in(tmp_path).values()
    assert (run.step_unit, list(run.curve("loss").steps)) == (unit, steps)


def test_a_traceback_overrules_mlflows_word_that_a_run_finished(tmp_path):
    write(tmp_path / "mlruns/0" / RUN_ID, {"meta.yaml": "status: 3\n", "metrics/loss": lines(1, 2, 3)})
    write(tmp_path, {"train.log": 'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 1\n'})
    (run,) = runs_in(tmp_path).values()
    assert (run.state != "finished", run.log_ending.message) == (True, "KeyError: 1")


def test_mlflows_database_has_many_runs_and_keeps_them_when_damaged(tmp_path):
    with mlflow_database(tmp_path / "mlflow.db") as connection:
        reader = SteppedReader(tmp_path)
        a, b = by_name(reader.after(0))
        assert (a.name, a.state, b.name, bool(b.failure)) == ("a", "running", "b", True)
        assert repr(list(a.curve("loss").values)) == repr([2.0, math.nan, math.inf, 0.5])
        connection.execute("UPDATE runs SET status = 'FINISHED' WHERE name = 'a'")
        ended, other = by_name(reader.after(0))
        assert (ended.state, other is b) == ("finished", True)
    (tmp_path / "mlflow.db").write_bytes(bytes(5000))
    a, b = by_name(reader.after(1))
    assert len(a.curve("loss")) == 4
    assert any(one.message.endswith("mlflow.db: the database's header is damaged") for one in a.findings)


def test_a_commit_to_trackios_write_ahead_log_is_seen(tmp_path):
    with closing(database(tmp_path / "tiny.db", TRACKIO_TABLES, "wal")) as connection:
        config = json.dumps({"lr": 0.1, "_Command": "python a.py --token abc"})
        connection.execute("INSERT INTO configs VALUES (NULL, 'id-a', 'a', ?)", (config,))
        trackio_log(connection, "a", 1, {"loss": 2})
        reader = SteppedReader(tmp_path)
        assert reader.run_after(0).params == {"lr": 0.1}
        trackio_log(connection, "a", 2, {"loss": "NaN"})
        run = reader.run_after(1)
    assert (run.name, run.step, math.isnan(run.curve("loss").values[-1])) == ("a", 2, True)


def test_other_databases_are_no_runs(tmp_path):
    database(
        tmp_path / "app.db", "CREATE TABLE metrics (step, loss); INSERT INTO metrics VALUES (1, 2);"
    ).close()
    write(tmp_path, {"Thumbs.db": "hello", "empty.sqlite": ""})
    assert read_once([str(tmp_path)])[:2] == ((), ())
    (notice,) = read_once([str(tmp_path / "app.db")]).notices
    assert notice.message.endswith("app.db: a database, but not MLflow's or trackio's")
