"""What a script's name, arguments and text show."""

import pytest

from tsmon.formats.scripts import read_script, trains

EXAMPLE = "if args.do_train:\n    trainer.train()\ntrainer.evaluate()"


@pytest.mark.parametrize(
    ("command", "text", "verdict"),
    [
        ("main.py", "trainer.train()", True),
        ("main.py", "loss.backward()\noptimizer.step()", True),
        ("run_sft.py", "from lib import main", True),
        ("axolotl.cli.train", "", True),
        ("gradcam.py", "model.eval()\nloss.backward()", None),
        ("make_sft_data.py", "", None),
        ("train_data.py", "", None),
        ("main.py --evaluate", "loss.backward()\noptimizer.step()", None),
        ("trl sft", "", True),
        ("run.py --do_train --do_eval", EXAMPLE, True),
        ("run.py --do_eval", EXAMPLE, False),
        ("train.py --eval_only", "trainer.train()", False),
        ("score.py", "# trainer.train()\ntrainer.evaluate()", False),
        ("serve.py", "import torch", False),
        ("prepare_train_set.py", "tokenizer.save()", False),
        ("train.py --mode eval", "trainer.train()", None),
        ("main.py --split train", "from lib import main", None),
    ],
)
def test_a_training_is_told_from_other_work(command, text, verdict):
    name, *arguments = command.split()
    assert trains(name, arguments, read_script(text)) is verdict


@pytest.mark.parametrize(
    ("text", "output_dir"),
    [
        ('TrainingArguments(output_dir="out", max_steps=5)', "out"),
        ("SFTConfig(\n    seed=1,  # fixed\n    output_dir='/data/a',\n)", "/data/a"),
        ('TrainingArguments("out")', "out"),
        ('OUT = "runs/a"\nTrainingArguments(output_dir=OUT)', "runs/a"),
        ('OUT = "a"\nif big:\n    OUT = "b"\nTrainingArguments(output_dir=OUT)', None),
        ('TrainingArguments(output_dir=f"runs/{lr}")', None),
        ('TrainingArguments(output_dir="runs/" + name)', None),
        ('args = TrainingArguments("out")\nargs.output_dir = other', None),
        ('TrainingArguments("a")\nTrainingArguments("b")', None),
    ],
)
def test_only_an_output_directory_that_is_written_out_counts(text, output_dir):
    assert read_script(text).output_dir == output_dir
