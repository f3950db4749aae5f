"""Runs whose curves are in a table: how they are found, named and followed."""

import json
import os

from tests.support.live import kinds, points, read_run, read_runs, watching
from tsmon.analysis.metrics import lead_metric
from tsmon.collect.logs.log_file import LogFile
from tsmon.collect.monitor import read_once


def write(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{json.dumps(one) if isinstance(one, dict) else one}\n" for one in lines))
    return path


def test_ultralytics_has_a_total_and_a_score_but_no_loss(tmp_path):
    folder = tmp_path / "yolo/runs/detect/train"
    header = (
        "   epoch, train/box_loss, train/cls_loss, val/cls_loss, metrics/mAP50-95(B), val/box_loss, lr/pg0"
    )
    write(folder / "results.csv", header, "1, 2, 3, 3, 0.1, 2, 0.01", "2, 1, 2, 2, 0.2, 1, 0.01")
    write(folder / "args.yaml", "epochs: 100", "lr0: 0.01")
    run = read_run(tmp_path)
    assert (run.path, run.framework.name, run.step_unit, run.max_steps) == (
        str(folder),
        "ultralytics",
        "epoch",
        100,
    )
    assert (run.roles.loss, run.roles.val_loss, lead_metric(run)) == (None, None, "metrics/mAP50-95(B)")


def test_each_writer_is_known(tmp_path):
    write(tmp_path / "keras/training.log", "epoch,accuracy,loss,val_accuracy,val_loss", "0,0.5,2,0.5,3")
    write(tmp_path / "timm/summary.csv", "epoch,train_loss,eval_loss,eval_top1,eval_top5", "0,2,3,50,80")
    write(tmp_path / "detr/log.txt", {"train_class_error": 9, "train_loss": 2, "test_loss": 3, "epoch": 0})
    rows = [{"iteration": n, "loss_cls": 1, "total_loss": 2, "rpn/num_pos_anchors": 3} for n in (19, 39)]
    write(tmp_path / "detectron2/metrics.json", *rows)
    rows = [{"loss": 2, "data_time": 1, "iter": n, "step": n} for n in (1, 2)]
    write(tmp_path / "mmengine/vis_data/scalars.json", *rows)
    write(tmp_path / "csv/mine.csv", "Step,Train Loss", "1,2")
    runs = read_runs(tmp_path)
    assert {name: (run.framework.name, run.roles.loss) for name, run in runs.items()} == {
        "keras": ("keras", "loss"),
        "timm": ("timm", "train_loss"),
        "detr": ("detr", "train_loss"),
        "detectron2": ("detectron2", "total_loss"),
        "mmengine": ("mmengine", "loss"),
        "csv": ("csv", "Train Loss"),
    }


def test_detectron2s_best_is_of_its_evaluation(tmp_path):
    train = {"total_loss": 2, "fast_rcnn/cls_accuracy": 0.9}
    write(tmp_path / "metrics.json", {"iteration": 19, **train}, {"iteration": 20, "bbox/AP": 31.5})
    best = read_run(tmp_path).best
    assert (best.metric, best.value, best.step, best.checkpoint) == ("bbox/AP", 31.5, 20, None)


def test_a_search_passes_over_data_in_silence_and_a_named_file_is_told_why(tmp_path):
    data = write(tmp_path / "results.csv", "id,loss", "1,3", "2,4")
    write(tmp_path / "metrics.json", "{", ' "loss": 1', "}")
    write(tmp_path / "empty_log.csv")
    found = read_once([str(tmp_path)])
    assert (found.runs, found.notices) == ((), ())
    (notice,) = read_once([str(data)]).notices
    assert f"{data}: not read as a training: its column 'id'" in notice.message


def test_a_search_opens_few_of_many_tables_and_only_their_heads(tmp_path, monkeypatch):
    for number in range(100):
        write(tmp_path / f"data/{number}.csv", "x,y", "1,2")
    large = write(tmp_path / "large.csv", "step,x", *["1,2"] * 100_000)
    write(tmp_path / "data/train_log.csv", "step,loss", "1,2")
    advanced, advance = [], LogFile.advance
    monkeypatch.setattr(
        LogFile, "advance", lambda log, source: advanced.append(log.info.path) or advance(log, source)
    )
    assert read_run(tmp_path).name == "data"
    assert sorted(advanced) == [str(tmp_path / "data/train_log.csv"), str(large)]


def test_a_damaged_row_is_a_finding(tmp_path):
    write(tmp_path / "log.csv", "step,loss", "1,3", "2,2,2", "3,1")
    run = read_run(tmp_path)
    assert (points(run), kinds(run)) == ([(1, 3), (3, 1)], ["unreadable"])
    assert "log.csv" in run.findings[0].message and "line 3" in run.findings[0].message


def test_an_error_below_a_printed_table_is_the_cause_of_death(tmp_path):
    error = (
        "Traceback (most recent call last):",
        '  File "train.py", line 9, in <module>',
        "RuntimeError: no luck",
    )
    log = write(tmp_path / "train.log", "step\tloss", "1\t3", "2\t2", *error)
    os.utime(log, (1e9, 1e9))
    run = read_run(tmp_path)
    assert (run.status, points(run)) == ("failed", [(1, 3), (2, 2)])


def test_lightnings_rewrite_never_shows_less(tmp_path):
    rows = [(step, 9 - step) for step in range(8)]
    table = write(tmp_path / "version_0/metrics.csv", "step,train_loss", *(f"{a},{b}" for a, b in rows))
    again = ["epoch,step,train_loss,val_loss", *(f"0,{a},{b}," for a, b in rows), "0,7,,5"]
    with watching(tmp_path) as live:
        before = live.until_run(lambda run: run.step == 7)
        for number, kept in enumerate((0, 1, 4, len(again))):
            write(table, *again[:kept])
            write(tmp_path / f"z{number}/log.csv", "step,loss", "1,1")  # shows that a poll has passed
            live.until(lambda now, number=number: len(now.runs) == number + 2)
        live.until(lambda now: any("val_loss" in run.metrics for run in now.runs))
    seen = [[run for run in now.runs if run.path == before.path] for now in live.seen if len(now.runs) > 1]
    assert all(points(run, "train_loss") == rows and not run.findings and not run.resumes for (run,) in seen)
    assert before.framework.name == "lightning"
