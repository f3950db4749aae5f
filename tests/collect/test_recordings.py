import pytest

from tsmon.formats.recording import Recording
from tsmon.frameworks.table import framework_for


def test_each_metric_has_steps_of_its_own():
    recording = Recording("csv")
    for step in (10, 20, 30):
        recording.add(step, {"loss": 1 / step})
    recording.add(1, {"val_loss": 0.5})
    recording.add(None, {"note": 7})
    recording.add(20, {"loss": 9})
    assert {name: list(series.steps) for name, series in recording.metrics.items()} == {
        "loss": [10, 20],
        "val_loss": [1],
        "note": [1],
    }
    assert recording.resumes == [20]


def test_roles_go_by_their_usual_names():
    names = ("train_loss_epoch", "train_loss_step", "Loss/val", "lr-Adam", "grad norm", "box_loss")
    roles = framework_for("csv", "epoch", names).roles(names)
    assert roles[:5] == ("train_loss_step", "Loss/val", None, "lr-Adam", "grad norm")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (("epoch_loss/train_total", "loss/box", "loss/total", "epoch_loss/val_total"), (2, 3)),
        (("train/val_loss", "train/train_loss", "test_loss"), (1, 0)),
        (("Training vs. Validation Loss/Training", "Training vs. Validation Loss/Validation"), (0, 1)),
        (("train_mse_loss", "val_mse_loss"), (0, 1)),
        (("train/box_loss", "train/cls_loss", "val/box_loss", "val/cls_loss"), (None, None)),
        (("losses/value_loss", "recon_loss", "best val loss"), (None, None)),
    ],
)
def test_which_of_several_losses_is_the_loss(names, expected):
    roles = framework_for("csv", "step", names).roles(names)
    assert roles[:2] == tuple(None if index is None else names[index] for index in expected)
