"""The forms that real console logs take: no row is lost, and steps come from whatever tells them."""

import ast
import json
import math

import pytest

from tests.support.files import write_checkpoint
from tests.support.live import points, read_run, read_runs
from tests.support.printing import write_log

WIPE = "\r" + " " * 60 + "\r"
TOTAL, PER_EPOCH = 600, 300


def bar(step, total=TOTAL):
    clock = f"{step // 60:02}:{step % 60:02}<05:00,  1.00it/s" if step else "00:00<?, ?it/s"
    return f"\r{100 * step // total:3}%|##   | {step}/{total} [{clock}]"


def row(step, scale=1.0, rate=1e-4, **more):
    values = {"loss": round(scale * (1 + 40 / (20 + step)), 4), "learning_rate": rate, **more}
    return f"{ {**values, 'epoch': round(step / PER_EPOCH, 2)} }\n"


def summary(step=TOTAL):
    speed = {"train_runtime": float(step), "train_samples_per_second": 8.0, "train_steps_per_second": 1.0}
    return f"{ {**speed, 'train_loss': 1.2, 'epoch': round(step / PER_EPOCH, 2)} }\n"


def rows(steps, **options):
    return "".join(row(step, **options) for step in steps)


def written(steps, text=row):
    return bar(0) + "".join(bar(step) + WIPE + text(step) + bar(step) for step in steps)


def marks(steps):
    return written(steps, lambda step: "")


def steps_of(run, metric="loss"):
    return [step for step, _ in points(run, metric)]


SOME, ALL = range(20, 401, 20), range(20, 601, 20)
FORMS = {
    "bar above": (bar(411) + "\n" + rows(SOME), True),
    "bar one step behind": ("".join(bar(step - 1) + "\n" + row(step) for step in SOME), True),
    "sparse bar": ("".join(bar(step + 3) * (step % 100 == 0) + "\n" + row(step) for step in SOME), True),
    "totals in words": ("Num Epochs = 2\nTotal optimization steps = 600\n" + rows(SOME), True),
    "unsloth": ("Num examples = 9,600 | Num Epochs = 2 | Total steps = 600\n" + rows(SOME), True),
    "a save in words": (rows(SOME) + "Saving model checkpoint to out/checkpoint-400\n", True),
    "buffered": (marks(SOME) + rows(SOME) + bar(401), False),
    "cloudwatch": (written(SOME).replace("\r", "#015"), False),
    "host names": (written(SOME).replace("\r", "\nnode-3: "), False),
    "twice, with fewer names": (
        written(SOME, lambda step: "[INFO] " + row(step) + WIPE + row(step, grad_norm=1.5)),
        False,
    ),
    "a metric named step": (written(SOME, lambda step: row(step).replace("}", ", 'step': 0.0}")), False),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_row_gets_its_step(tmp_path, form):
    text, estimated = FORMS[form]
    run = read_run(write_log(tmp_path / "job.out", text))
    assert (steps_of(run), run.estimated_from is not None) == (list(SOME), estimated)


def test_the_summary_alone_tells_the_steps_also_of_evaluations_off_the_interval(tmp_path):
    evaluation = "{{'eval_loss': 1.5, 'eval_runtime': 2.0, 'epoch': {}}}\n".format
    text = "".join(row(n) * (n % 20 == 0) + evaluation(n / 300) * (n % 150 == 0) for n in range(10, 601, 10))
    run = read_run(write_log(tmp_path / "job.out", text + summary()))
    assert (steps_of(run), steps_of(run, "eval_loss")) == (list(ALL), [150, 300, 450, 600])


def test_the_learning_rate_tells_the_steps_of_a_run_that_is_planned_in_steps(tmp_path):
    steps = range(15, 301, 15)
    text = "Total optimization steps = 470\n" + "".join(row(n, rate=1e-4 * (1 - n / 470)) for n in steps)
    assert steps_of(read_run(write_log(tmp_path / "job.out", text))) == list(steps)


def test_a_log_that_kept_every_drawing_but_only_some_rows(tmp_path):
    kept = [1, 2, 9, 11, 12, 30, 47, 48, 77, 80, 103, 140, 141, 150]
    text = "".join(bar(step) + "\n" + row(step) * (step in kept) for step in range(160))
    assert steps_of(read_run(write_log(tmp_path / "output.log", text))) == kept


def test_a_sparse_bar_places_rows_when_some_are_lost_and_every_epoch_is_zero(tmp_path):
    kept = [step for step in range(1, 200) if step % 4]
    text = "".join(
        (bar(step + 2, 900_000) + "\n") * (step % 4 == 1) + f"{{'loss': {9 / step}, 'epoch': 0.0}}\n"
        for step in kept
    )
    run = read_run(write_log(tmp_path / "output.log", text))
    assert (steps_of(run), run.estimated_from is not None) == (kept, True)


def test_a_short_run_in_a_long_epoch(tmp_path):
    steps = range(5, 201, 5)
    text = "".join(f"{{'loss': {9 / n}, 'epoch': {round(n / 3700, 2)}}}\n" for n in steps)
    assert steps_of(read_run(write_log(tmp_path / "job.out", bar(201) + "\n" + text))) == list(steps)


def test_a_cosine_tells_ten_epochs_from_one(tmp_path):
    rates = (1e-4 * (1 + math.cos(math.pi * n / 3000)) / 2 for n in range(2, 401, 2))
    text = bar(0, 3000) + "".join(row(2 * n, rate=rate) for n, rate in enumerate(rates, 1))
    assert steps_of(read_run(write_log(tmp_path / "job.out", text))) == list(range(2, 401, 2))


def test_a_lone_row_that_comes_with_the_summary(tmp_path):
    text = marks([500, 600]) + row(500) + summary()
    assert steps_of(read_run(write_log(tmp_path / "job.out", text))) == [500]


def test_a_summary_that_tells_nothing(tmp_path):
    text = row(1) + "{'train_runtime': 9.0, 'train_samples_per_second': 1.0, 'epoch': 0.0}\n"
    run = read_run(write_log(tmp_path / "job.out", text))
    assert (steps_of(run), run.state) == ([1], "finished")


def test_a_first_step_is_not_on_the_interval(tmp_path):
    assert steps_of(read_run(write_log(tmp_path / "job.out", rows([1, *ALL]) + summary()))) == [1, *ALL]


def test_rows_that_nothing_places_are_numbered_and_said_to_be(tmp_path):
    run = read_run(write_log(tmp_path / "job.out", rows(SOME)))
    assert (steps_of(run), run.estimated_from) == (list(range(1, 21)), 1)
    assert "only count its rows" in run.remarks[-1]


def test_the_bar_may_be_in_the_error_stream(tmp_path):
    write_log(tmp_path / "job.out", rows(SOME))
    write_log(tmp_path / "job.err", marks(range(20, 501, 20)) + bar(507))
    run = read_run(tmp_path)
    assert (steps_of(run), run.step, run.max_steps, run.estimated_from) == (list(SOME), 507, 600, None)


def test_equal_rows_of_a_collapsed_run_count_without_a_bar_too(tmp_path):
    text = row(1) + row(2) + "{'loss': 0.0, 'learning_rate': 0.0001, 'epoch': 0.01}\n" * 3
    assert len(points(read_run(write_log(tmp_path / "job.out", text)))) == 5


@pytest.mark.parametrize("buffered", [False, True])
def test_each_training_of_a_log_is_a_run(tmp_path, buffered):
    bars, printed = marks(ALL) + "\n", [rows(ALL, scale=scale) + summary() for scale in (1, 2, 3)]
    text = bars * 3 + "".join(printed) if buffered else "".join(bars + each for each in printed)
    runs = read_runs(write_log(tmp_path / "sweep.out", text))
    assert list(runs) == ["sweep.out", "sweep.out#2", "sweep.out#3"]
    assert [(steps_of(run), run.state) for run in runs.values()] == [(list(ALL), "finished")] * 3


@pytest.mark.parametrize(("rate", "count"), [(1e-4, 1), (3e-4, 2)])
def test_another_attempt_at_an_unfinished_training_is_the_same_run(tmp_path, rate, count):
    text = written(SOME[:5]) + "\n" + written(SOME, lambda step: row(step, rate=rate))
    assert len(read_runs(write_log(tmp_path / "job.out", text))) == count


def test_the_summary_of_a_resume_tells_the_steps_of_the_first_launch_too(tmp_path):
    run = read_run(write_log(tmp_path / "job.out", rows(SOME) + rows(ALL[15:], scale=1.01) + summary()))
    assert (steps_of(run), run.resumes) == (list(ALL), (320,))


def test_a_log_in_utf_16(tmp_path):
    (tmp_path / "job.log").write_bytes(written(SOME).encode("utf-16"))
    assert steps_of(read_run(tmp_path)) == list(SOME)


@pytest.mark.parametrize("first", ["GPU 0\0\n", '{"lr": 0.1}\n'])
def test_a_log_is_known_by_its_content(tmp_path, first):
    assert steps_of(read_run(write_log(tmp_path / "captured", first + written(SOME)))) == list(SOME)


def test_a_row_of_thousands_of_metrics(tmp_path):
    wide = {f"layer{index}/gradient_norm": 0.123456789 for index in range(9990)}
    run = read_run(write_log(tmp_path / "job.out", written([20, 40], lambda step: row(step, **wide))))
    assert len(run.metrics) == 9992


def test_rows_that_all_end_with_their_global_step_show_a_finished_run(tmp_path):
    def with_step(text, step):
        return text.replace("}", f", 'global_step': {step}}}")

    text = "".join(with_step(row(step), step) for step in range(35, TOTAL, 35))
    text += (
        bar(TOTAL) + "\n" + with_step("{'eval_loss': 1.1, 'epoch': 2.0}\n" + summary(), TOTAL) + bar(TOTAL)
    )
    run = read_run(write_log(tmp_path / "job.log", text))
    assert (run.state, run.step, steps_of(run)[-1]) == ("finished", TOTAL, 595)
    assert "global_step" not in run.metrics


BAR_ALONE = "Total optimization steps = 600\n" + bar(0) + bar(1) + bar(599)


@pytest.mark.parametrize("after", ["", bar(0, 40) + bar(9, 40) + bar(40, 40), bar(0) + bar(9)])
def test_a_bar_alone_shows_a_finished_run_whatever_is_evaluated_later(tmp_path, after):
    text = BAR_ALONE + "\nTraining completed.\n" + WIPE + bar(TOTAL) + "\n" + after
    run = read_run(write_log(tmp_path / "job.log", text, mtime=1e9))
    assert (run.state, run.step, run.max_steps) == ("finished", TOTAL, TOTAL)
    assert run.remarks == ("Its log has a progress bar but no rows.",)


@pytest.mark.parametrize(("mtime", "advised"), [(None, True), (1e9, False)])
def test_only_a_live_job_is_advised_not_to_buffer(tmp_path, mtime, advised):
    (remark,) = read_run(write_log(tmp_path / "job.log", BAR_ALONE, mtime)).remarks
    assert ("PYTHONUNBUFFERED" in remark) == advised


def lower(text):
    return text.replace("]", "]\x1b[A\n").replace("/600", "/700")


@pytest.mark.parametrize("first", [range(0), range(20, 101, 20)], ids=["before a row", "after rows"])
@pytest.mark.parametrize("saved", [False, True])
def test_a_smaller_batch_found_by_the_trainer_is_the_same_run(tmp_path, first, saved):
    if saved:
        logged = [{"step": step, **ast.literal_eval(row(step, 2))} for step in SOME[:5]]
        write_checkpoint(tmp_path / "out", 100, logged, max_steps=700)
    again = lower(written(SOME, lambda step: row(step, 2)))
    write_log(tmp_path / "job.out", written(first) + bar(len(first) * 20 + 1) + "\n" + again)
    run = read_run(tmp_path)
    assert (steps_of(run), run.max_steps, run.estimated_from) == (list(SOME), 700, None)


DRY = (
    "There seems not to be a single sample in your epoch_iterator, stopping training at step 405! This is "
    "expected if you're using an IterableDataset and set num_steps (600) higher than the number of samples.\n"
)


@pytest.mark.parametrize(
    ("out", "err"),
    [
        (rows(SOME) + DRY + summary(), ""),
        (rows(SOME) + summary(), DRY),
        (written(SOME) + bar(405) + DRY + WIPE + summary() + bar(405), ""),
    ],
    ids=["no bar", "two files", "bar"],
)
def test_data_that_ran_out_stops_the_run_where_the_warning_says(tmp_path, out, err):
    write_log(tmp_path / "job.out", out)
    write_log(tmp_path / "job.err", err)
    run = read_run(tmp_path)
    assert (run.status, run.step, run.max_steps, steps_of(run)) == ("stopped", 405, 600, list(SOME))
    assert ("stopped_short", "warning") in [finding[:2] for finding in run.findings]


def test_a_trainer_that_prints_no_summary_ends_when_its_full_bar_is_closed(tmp_path):
    text = written(ALL, lambda step: row(step).replace("'loss'", "'loss/policy_avg'"))
    assert read_run(write_log(tmp_path / "job.out", text)).status == "running"
    assert read_run(write_log(tmp_path / "job.out", text + "\n")).status == "finished"


@pytest.mark.parametrize("name", ["history.json", "history.txt"])
@pytest.mark.parametrize("form", ["list", "step", "global_step"])
def test_a_history_that_a_script_wrote_itself(tmp_path, name, form):
    logged = [{"step" if form == "list" else form: step, **ast.literal_eval(row(step))} for step in SOME]
    text = json.dumps(logged) if form == "list" else "".join(json.dumps(each) + "\n" for each in logged)
    run = read_run(write_log(tmp_path / name, text))
    assert (steps_of(run), list(run.metrics)) == (list(SOME), ["loss", "learning_rate"])
