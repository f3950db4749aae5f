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
