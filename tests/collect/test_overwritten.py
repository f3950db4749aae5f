"""A training whose directory a later one took."""

import os

import pytest

from tests.support.files import history, write_checkpoint
from tsmon.analysis.comparison.ranking import compare
from tsmon.collect.monitor import read_once

NOW = 1_700_000_000


def printed(scale, steps=100):
    lines = [f"  0%|          | 0/{steps} [00:00<?, ?it/s]"]
    for row in history(steps, scale=scale):
        step, row["epoch"] = row.pop("step"), row.pop("epoch")  # the Trainer prints the epoch last
        lines += [f" 50%|#####     | {step}/{steps} [00:10<00:10,  2.00it/s]", str(row)]
    return "\n".join([*lines, str({"train_runtime": 50.0, "train_loss": 1.0, "epoch": steps / 100}), ""])


def read(folder, logs):
    """`base` was last trained with a scale of 2."""
    write_checkpoint(folder / "base", 100, history(100, scale=2), NOW, max_steps=100)
    for name, (text, age) in logs.items():
        (folder / name).write_text(text)
        os.utime(folder / name, (NOW - age, NOW - age))
    return read_once([str(folder)]).runs


@pytest.mark.parametrize(
    "logs",
    [
        {"nohup.out": (printed(1) + printed(2), 0)},
        {"nohup.out": (printed(1, 200) + printed(2), 0)},
        {"slurm-1.out": (printed(1), 3600), "slurm-2.out": (printed(2), 0)},
    ],
)
def test_the_earlier_training_is_set_aside(tmp_path, logs):
    result = compare(read(tmp_path, logs))
    assert [one.name for one in result.ranking] == ["base"]
    assert ["overwritten" in one.reason for one in result.excluded] == [True]


@pytest.mark.parametrize(
    "logs",
    [
        {"nohup.out": (printed(2) + printed(1), -60)},
        {"slurm-1.out": (printed(2), 0), "slurm-2.out": (printed(1), -3600)},
        {"slurm-1.out": (printed(1, 200), 3600), "slurm-2.out": (printed(2), 0)},
    ],
)
def test_a_later_training_or_another_job_is_not(tmp_path, logs):
    assert [run.overwritten for run in read(tmp_path, logs)] == [False, False]
