"""The console output of other trainers. All lines here are made up, in the forms that those print."""

import math

import pytest

from tsmon.formats.console.grammar import read_line
from tsmon.formats.console.parser import ConsoleParser
from tsmon.frameworks.table import DIALECTS, framework_for

CRASH = 'Traceback (most recent call last):\n  File "t.py", line 9, in <module>\nValueError: bad batch\n'


def facts_of(text, piece=1 << 20, path="job.out", is_named=False):
    parser, data = ConsoleParser(path, is_named, DIALECTS), text.encode()
    for start in range(0, len(data), piece):
        parser.feed(data[start : start + piece])
    return parser.facts


def curves(recording):
    return {name: list(zip(its.steps, its.values, strict=True)) for name, its in recording.metrics.items()}


def read(text):
    """Its one recording, which is the same however the bytes arrive."""
    (whole,), (pieces,) = facts_of(text).recordings, facts_of(text, piece=7).recordings
    assert repr(curves(whole)) == repr(curves(pieces))
    return whole


def role(recording, name):
    framework = framework_for(recording.framework, recording.step_unit, tuple(recording.metrics))
    roles = framework.with_roles(recording.roles).roles(recording.metrics)
    return curves(recording).get(getattr(roles, name))


def bar(label, count, total, postfix=""):
    return f"\r{label}{100 * count // total:3}%|##  | {count}/{total} [00:03<00:09,  2.00it/s{postfix}]"


@pytest.mark.parametrize(
    ("text", "epoch", "step", "values"),
    [
        ("Epoch 3/10, Step 200, Loss: 0.1234", 3, 200, {"Loss": 0.1234}),
        ("epoch:2,iter:7,loss:0.5,lr:1e-4", 2, 7, {"loss": 0.5, "lr": 1e-4}),
        ("[2,  400] loss: 1.5", 2, 400, {"loss": 1.5}),
        ("Epoch: [4][30/90]\tTime 0.2 (0.3)\tLoss 1.5 (1.7)", 4, 30, {"Time": 0.2, "Loss": 1.5}),
        ("step: 9  loss: 2.5  tps: 4,718  mfu: 3.5%", None, 9, {"loss": 2.5, "tps": 4718, "mfu": 3.5}),
        ("The loss after epoch 3 is 0.5", 3, None, {"loss": 0.5}),
        ("Epoch 2 Train: loss 0.5 Val: loss 0.6", 2, None, {"loss": 0.5, "val loss": 0.6}),
        ("Val Loss: 0.6, Acc: 45/50 (90%), lr: 0.1", None, None, {"Val Loss": 0.6, "val Acc": 90, "lr": 0.1}),
        ("step=3 loss=tensor(0.5, device='cuda:0')", None, 3, {"loss": 0.5}),
        ("2031-02-03 04:05:06,789 - eval.py:12 - INFO - step 3 loss -inf", None, 3, {"loss": -math.inf}),
        ("epoch 2 val_loss=0.4 best_val_loss=0.3", 2, None, {"val_loss": 0.4}),
        ("第2轮 训练损失：0.5", 2, None, {"训练损失": 0.5}),
        ("Saved best model at epoch 4 with loss 0.3", None, None, {}),
        ("Resuming from step 50, loss: 0.3", None, None, {}),
        ("Epoch 4: val_loss improved from 0.5 to 0.4", None, None, {}),
    ],
)
def test_a_line_gives_its_counters_and_values(text, epoch, step, values):
    line = read_line(text)
    assert (line.epoch and line.epoch.at, line.step and line.step.at, line.values) == (epoch, step, values)


VERL = """(Runner pid=7) Total training steps: 40
(Runner pid=7) step:0 - val/score:0.100
\x1b[36m(Runner pid=7)\x1b[0m step:1 - actor/pg_loss:-0.020 - actor/lr:0.000 - critic/rewards/mean:0.300
(Runner pid=7) step:2 - actor/pg_loss:0.010 - actor/lr:0.000 - critic/rewards/mean:0.400
"""
MEGATRON = """  mtp_loss_factor ........ 0.1
3: [default1]: iteration   1/  40 | consumed samples: 8 | lm loss: 3.000000E+00 | loss scale: 1.0 |
3: [default1]: iteration   2/  40 | consumed samples: 16 | lm loss: 2.000000E+00 | loss scale: 1.0 |
 validation loss at iteration 2 | lm loss value: 2.500000E+00 | lm loss PPL: 1.2E+01 |
[after training is done] datetime: 2031-02-03 04:05:06
 validation loss at iteration 2 on test set | lm loss value: 9.000000E+00 | lm loss PPL: 8.1E+03 |
"""
TITAN = """[rank0]:[titan] - INFO - Trainer is initialized with local batch size 8, total steps 40 (warmup 2)
[rank0]:[titan] - INFO - step:  1  loss: -4.0000  tps: 1,100
[rank2]:[titan] - INFO - step:  1  loss:  3.0000  tps: 1,200
[rank2]:[titan] - INFO - step:  2  loss:  2.0000  tps: 1,200
[rank3]:[titan] - INFO - step:  1  loss:  3.0000  tps: 1,300
[rank3]:[titan] - INFO - step:  2  loss:  2.0000  tps: 1,300
[rank2]:[titan] - INFO - validate step:  2  loss:  2.5000  tps: 9,000
[rank0]:[titan] - INFO - Training completed
"""
TUNE = bar("1|1|Loss: 3.0: ", 1, 9) + bar("1|1|Loss: 3.0: ", 2, 9) + bar("1|2|Loss: 2.0: ", 2, 9)
TUNE_FILE = "".join(f"Step {at} | loss:{4.0 - at} lr:1e-05 tokens_per_second_per_gpu:9.5 \n" for at in (1, 2))
NANO = """iter 1: loss 3.0000, time 90.00ms, mfu -100.00%
step 2: train loss 2.2000, val loss 2.5000
iter 2: loss 2.0000, time 80.00ms, mfu 9.00%
"""
FAIRSEQ_JSON = """[train_inner][INFO] - {"epoch": 1, "update": 0.5, "loss": "3", "num_updates": "1"}
[train_inner][INFO] - {"epoch": 1, "update": 1.0, "loss": "2", "num_updates": "2e+00"}
[valid][INFO] - {"epoch": 1, "valid_loss": "2.5", "valid_num_updates": "2"}
[train][INFO] - {"epoch": 1, "train_loss": "2.6", "train_num_updates": "2"}
[fairseq_cli.train][INFO] - done training in 9.0 seconds
"""
FAIRSEQ = """| INFO | train_inner | epoch 001:      5 / 10 loss=3, ppl=8, num_updates=1, lr=0.1
| INFO | train_inner | epoch 001:     10 / 10 loss=2, ppl=4, num_updates=2, lr=0.1
| INFO | valid | epoch 001 | valid on 'valid' subset | loss 2.5 | ppl 5.6 | num_updates 2 | best_loss 2.4
| INFO | train | epoch 001 | loss 2.6 | ppl 6.1 | num_updates 2 | lr 0.1
"""
MMENGINE = """mmengine - INFO - Epoch(train) [1][1/1]  lr: 1.0e-03  eta: 0:01:00  time: 0.5  loss: 3.0000
mmengine - INFO - Epoch(train) [2][1/1]  lr: 1.0e-03  eta: 0:00:30  time: 0.5  loss: 2.0000
mmengine - INFO - Epoch(val) [2][1/2]    eta: 0:00:01  time: 0.1
mmengine - INFO - Epoch(val) [2][2/2]    loss: 2.5000  data_time: 0.1  time: 0.1
"""
KERAS = """Epoch 1/40
\r1/8 [=>......] - ETA: 3s - loss: 9.0000\b\b\b\r8/8 [========] - 2s 9ms/step - loss: 3.0000
Epoch 2/40
\b\b\r8/8 ━━━━━━━━ 0s 9ms/step - loss: 2.1000\b\b\r8/8 ━━━━━━━━ 2s 9ms/step - loss: 2.0000 - val_loss: 2.5000
3/3 [========] - 1s 9ms/step - loss: 7.0000
"""
LIGHTNING = (
    bar("Epoch 0: ", 1, 2, ", v_num=4, train_loss=3.000")
    + bar("Epoch 0: ", 2, 2, ", v_num=4, train_loss=3.000")
    + bar("Epoch 0: ", 2, 2, ", v_num=4, train_loss=2.000")
    + bar("Validation DataLoader 0: ", 1, 5)
    + bar("Epoch 0: ", 2, 2, ", v_num=4, train_loss=2.000, val_loss=2.500")
    + bar("Epoch 1: ", 0, 2, ", v_num=4, train_loss=2.000, val_loss=2.500")
)


@pytest.mark.parametrize(
    ("text", "framework", "unit", "total", "validates", "finished"),
    [
        (MEGATRON, "megatron", "step", 40, True, True),
        (TITAN, "torchtitan", "step", 40, True, True),
        (TUNE, "torchtune", "step", None, False, False),
        (TUNE_FILE, "torchtune", "step", None, False, False),
        (NANO, "nanogpt", "step", None, True, False),
        ("1 train 3.000\n2 val 2.500\n2 hella 0.250\n2 train 2.000\n", "nanogpt", "step", None, True, False),
        (FAIRSEQ_JSON, "fairseq", "step", None, True, True),
        (FAIRSEQ, "fairseq", "step", None, True, False),
        (MMENGINE, "mmengine", "step", None, True, False),
        (KERAS, "keras", "epoch", 40, True, False),
        (LIGHTNING, "lightning", "step", None, True, False),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isalpha() else "",
)
def test_each_trainer(text, framework, unit, total, validates, finished):
    one = read(text)
    assert (one.framework, one.step_unit, one.max_steps, one.finished) == (framework, unit, total, finished)
    assert role(one, "loss") == [(1, 3), (2, 2)]
    assert role(one, "val_loss") == ([(2, 2.5)] if validates else None)
    assert not one.resumes and "v_num" not in one.metrics


def test_verl_has_a_reward_and_no_loss_or_rounded_rate():
    one = read(VERL)
    assert (one.max_steps, role(one, "reward")) == (40, [(1, 0.3), (2, 0.4)])
    assert role(one, "loss") is role(one, "lr") is None


def lines(form, epochs, steps):
    return "".join(form.format(e=epoch, s=step) + "\n" for epoch in epochs for step in steps)


@pytest.mark.parametrize(
    ("text", "unit", "steps", "total"),
    [
        (lines("Epoch {e}/9 loss 0.5", (1, 2), [0]), "epoch", [1, 2], 9),
        (lines("Epoch {e}/9 loss 0.5", (1, 1, 2, 2), [0]), "epoch", [1, 2], 9),
        (lines("Epoch {e}/9 step {s}/4 loss 0.5", (1, 2), (2, 4)), "step", [2, 4, 6, 8], 36),
        (lines("Epoch {e}/9 step {s}/4 loss 0.5", (3, 4), (2, 4)), "step", [10, 12, 14, 16], 36),
        (lines("Epoch {e}/9 step {s}/4 loss 0.5", [1], (2, 4)), "step", [2, 4], None),
        (lines("Epoch {e}/9 step {e}0/90 loss 0.5", (1, 2), [0]), "step", [10, 20], 90),
        (lines("Epoch {e}/9 step {e} loss 0.5", (1, 2), [0]), "step", [1, 2], 9),
        (lines("Epoch {e}/9 step {e}0 loss 0.5", (1, 2), [0]), "step", [10, 20], None),
        (lines("Epoch {e} step {s} loss 0.5", (1, 2), (20, 40)), "row", [1, 2, 3, 4], None),
        (lines("Epoch {e} loss 0.{s}", (1, 2), (1, 2, 2)), "row", [1, 2, 3, 4, 5, 6], None),
        (lines("Epoch {e} [{s}/600 (10%)] loss 0.5", [1], (64, 128)), "row", [1, 2], None),
        (lines("training loss 0.{s}", [1], (1, 2, 3)), "row", [1, 2, 3], None),
    ],
)
def test_the_axis_and_total_are_only_what_the_log_says(text, unit, steps, total):
    one = read(text)
    assert (one.step_unit, [at for at, _ in role(one, "loss")], one.max_steps) == (unit, steps, total)


def test_a_summary_and_an_evaluation_do_not_join_the_loss_of_the_steps():
    epoch = "Epoch {e}\nBatch 1/2 Loss: 0.9\nBatch 2/2 Loss: 0.7\nEpoch {e} done. Loss: 0.8\n"
    epoch += "Test: [1/7] Loss: 5.0\nValidation results:\n  Loss: 0.6"
    assert curves(read("loss_weight: 0.5\nloss_gamma: 2.0\n" + lines(epoch, (1, 2), [0]))) == {
        "Loss": [(1, 0.9), (2, 0.7), (3, 0.9), (4, 0.7)],
        "epoch Loss": [(2, 0.8), (4, 0.8)],
        "val Loss": [(2, 0.6), (4, 0.6)],
    }


def test_a_shorter_bar_between_epochs_is_an_evaluation():
    epoch = bar("Epoch {e}: ", 9, 9, ", loss=0.{e}") + bar("", 2, 2, ", loss=7.0") + "Vali loss: 1.{e}"
    one = read(lines(epoch, (1, 2), [0]))
    assert (role(one, "loss"), role(one, "val_loss")) == ([(9, 0.1), (18, 0.2)], [(9, 1.1), (18, 1.2)])


def test_a_second_attempt_replaces_what_it_repeats_and_outlives_the_error():
    first = lines("step {s}/9 loss 0.5", [1], (1, 2, 3, 4)) + CRASH
    assert facts_of(first).ending.message == "ValueError: bad batch"
    text = first + lines("step {s}/9 loss 0.4", [1], [3])
    one = read(text)
    assert (role(one, "loss"), one.resumes, facts_of(text).ending) == (
        [(1, 0.5), (2, 0.5), (3, 0.4)],
        [3],
        None,
    )


def test_a_new_training_replaces_the_old_one_and_says_so():
    one = read(lines("Epoch {e}/3 loss 0.5 acc 0.1", (1, 2, 3), [0]) + "Training done\nEpoch 1/5 loss 0.9\n")
    assert (curves(one), one.max_steps, one.finished) == ({"loss": [(1, 0.9)]}, 5, False)
    assert "starts 2 times" in one.remark


def test_a_bar_that_is_closed_after_the_error_does_not_hide_it():
    drawn = [bar("", count, 9, f", loss=0.{count}") for count in (1, 2, 3, 4)]
    assert facts_of("".join(drawn[:3]) + CRASH + drawn[3] + "\n").ending.message == "ValueError: bad batch"


@pytest.mark.parametrize(("last", "count"), [("step 3 loss -0.2500", 3), ("step 3 loss 0.2", 2)])
def test_a_last_line_with_no_newline_counts_unless_it_is_torn(last, count):
    assert len(role(read(lines("step {s} loss 0.5000", [1], (1, 2)) + last), "loss")) == count


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize(
    "form",
    [
        "Step {s}/9 : RUN make -j4 took 1.{s}s",
        "probe {s}: packet loss 0.{s}%, rtt 1.5 ms",
        "INFO epoch={s} leader=3 lag=0.{s}",
        "tests/test_loss.py::test_step[{s}] PASSED 0.{s}s",
        "Test batch {s}/9 loss: 0.{s}",
        "step {s} eval_loss 0.{s}",
        "trade {s}: stop loss 1.{s}, profit 2.5",
        "    print('epoch', {s}, loss)",
        bar("Evaluating: ", 1, 9, ", loss=0.{s}"),
    ],
)
def test_other_programs_make_no_run(form, is_named):
    assert not facts_of(lines(form, [1], range(1, 10)), is_named=is_named).recordings


def test_a_named_file_gets_the_benefit_of_the_doubt():
    text = lines("loss: 0.{s}", [1], (1, 2, 3))
    assert not facts_of(text).recordings and facts_of(text, is_named=True).recordings
    assert not facts_of(text, path="eval.log", is_named=True).recordings


def test_a_trainers_log_is_read_as_that_alone():
    facts = facts_of(lines("step {s}/9 loss 0.5", [1], (1, 2)) + "{'loss': 0.5, 'epoch': 0.1}\n", piece=9)
    assert facts.printed and not facts.recordings


@pytest.mark.parametrize(
    ("words", "finished"),
    [
        ("Training complete in 3m 2s", True),
        ("Finished Training", True),
        ("Training finished. Best accuracy was high", True),
        ("Early stopping at epoch 3", True),
        ("No improvement for 5 epochs. Early stopping.", True),
        ("12:00:01 - INFO - Early stopping triggered after 3 epochs", True),
        ("No improvement for 1 epoch, early stopping after 5", False),
        ("2/5 epochs until early stopping", False),
        ("Using early stopping", False),
        ("Training done, validating...", False),
        ("The model is uploaded when training is complete.", False),
    ],
)
def test_only_a_statement_that_training_is_over_ends_it(words, finished):
    one = read(lines("Epoch {e}/9 loss 0.5", (1, 2, 3), [0]) + words + "\n")
    assert (one.finished, one.end_is_guessed) == (finished, True)


def test_rows_that_go_on_undo_an_ending():
    text = lines("training loss 0.{s}", [1], (1, 2, 3)) + "Training done\ntraining loss 0.4\n"
    assert read(text).finished and not read(text + "training loss 0.5\n").finished


@pytest.mark.parametrize(("rows", "finished"), [(4, False), (5, False), (6, True)])
def test_planned_epochs_end_a_training_whose_steps_have_no_total(rows, finished):
    one = read("".join(f"Epoch {row // 2 + 1}/3, Step {50 * row + 50}, Loss: 0.5\n" for row in range(rows)))
    assert (one.max_steps, one.max_epochs, one.finished) == (None, 3, finished)


@pytest.mark.parametrize(
    ("before", "more", "script", "is_run"),
    [
        ("Evaluating on wikitext\n", "", "", False),
        ("Loading a pretrained model\nRunning inference\n", "", "", False),
        ("", "", "eval_ppl.py", False),
        ("", "", "main.py", True),
        ("Evaluating\nval loss 3.5\n", "", "", True),
        ("Evaluating\nStarting training\n", "", "eval_ppl.py", True),
        ("Evaluating\n", ", lr: 0.1", "eval_ppl.py", True),
    ],
)
def test_an_evaluation_is_told_by_its_words_or_its_script(before, more, script, is_run):
    text = before + lines("Step {s}/9, loss: 2.{s}" + more, [1], (1, 2, 3))
    text += CRASH.replace("t.py", script) if script else ""
    assert [bool(facts_of(text, piece).recordings) for piece in (7, 1000)] == [is_run] * 2
    assert facts_of(text, is_named=True).recordings


@pytest.mark.parametrize(
    ("last", "breaks_off"),
    [("", True), ("\n", True), ("no better, so that is it\n", False), ("Epoch 2/10, Val Loss: 0.5\n", False)],
)
def test_a_log_breaks_off_where_nothing_follows_a_row_of_training(last, breaks_off):
    rows = "".join(f"Epoch 2/10, Step {step}, Loss: 0.{99 - step}\n" for step in range(1, 9))
    assert read(rows + last).breaks_off == breaks_off
