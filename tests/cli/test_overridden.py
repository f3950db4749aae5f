"""Parameters that another one overrides, and those that varied together, as the commands show them."""

import json

import pytest

from tests.support.files import history, write_checkpoint
from tsmon.frameworks.table import DEFAULT


@pytest.mark.parametrize(
    ("params", "unused"),
    [
        ({"max_steps": 300, "num_train_epochs": 3.0}, {"num_train_epochs": "max_steps"}),
        ({"max_steps": -1, "num_train_epochs": 3.0}, {}),
        ({"warmup_steps": 10, "warmup_ratio": 0.1}, {"warmup_ratio": "warmup_steps"}),
        ({"warmup_steps": 0, "warmup_ratio": 0.1}, {}),
        ({"lr_scheduler_type": "constant", "warmup_ratio": 0.1}, {"warmup_ratio": "lr_scheduler_type"}),
        ({"lr_scheduler_type": "constant_with_warmup", "warmup_ratio": 0.1}, {}),
        ({"save_strategy": "epoch", "save_steps": 500}, {"save_steps": "save_strategy"}),
    ],
)
def test_what_the_trainer_ignores(params, unused):
    assert DEFAULT.overridden(params) == unused


def test_the_commands_agree(tsmon, tmp_path):
    for name, limit, rate in (("a", 100, 1), ("b", -1, 2)):
        params = {"max_steps": limit, "num_train_epochs": 7, "learning_rate": rate}
        write_checkpoint(tmp_path / name, 100, history(100, scale=rate), max_steps=100, trial_params=params)
    text = tsmon("compare", tmp_path).out
    assert "unused" in text and "learning_rate varied together with num_train_epochs, max_steps" in text
    record = json.loads(tsmon("compare", tmp_path, "--json").out)
    assert record["params"]["num_train_epochs"] == {"a": None, "b": 7}
    assert record["effects"][0]["confounded_with"] == ["num_train_epochs", "max_steps"]
    assert tsmon("ls", tmp_path, "--fields", "num_train_epochs").out.split()[-2:] == ["unused", "7"]
    first = json.loads(tsmon("ls", tmp_path, "--json").out)["runs"][0]
    assert first["params"]["num_train_epochs"] == 7
    assert first["overridden_params"] == {"num_train_epochs": "max_steps"}
