"""Train the runs of demo_runs/ with the real Hugging Face Trainer, and one with Lightning.

    OMP_NUM_THREADS=1 python scripts/make_demo_runs.py [RUN...] [--out DIRECTORY]

Needs torch, transformers 5, accelerate, trl, datasets, lightning and tensorboard. tsmon needs none.
Nothing is downloaded: a small Llama learns to predict the next byte of the language reference that ships with
Python.
"""

import argparse
import base64
import os
import random
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import torch
import transformers

STEPS = 1200
BATCH = 16
LENGTH = 48  # bytes in an example
VOCABULARY = 128  # ASCII
SMALL_DATA = 320  # examples, so 60 epochs
BAD_STEPS = range(420, 430)
EMPTY_STEP = 612
BAD_TOKEN_STEP = 318
RL_STEPS = 200
GRADER_FAILS_AT = 130
IGNORED = -100  # the label of padding
METADATA = ("trainer_state.json", "training_args.bin", "config.json", "train.log", "hparams.yaml")

RUNS = {
    "lr-3e-4": {"learning_rate": 3e-4},
    "lr-5e-3": {"learning_rate": 5e-3},
    "lr-5e-2": {"learning_rate": 5e-2},
    "small-data": {},
    "bad-shard": {"learning_rate": 2e-3, "train_sampling_strategy": "sequential"},
    "empty-doc": {"learning_rate": 1e-3, "train_sampling_strategy": "sequential"},
    "lr-3e-4-s2": {"learning_rate": 3e-4, "seed": 2},
    "lr-5e-3-s2": {"learning_rate": 5e-3, "seed": 2},
    "lr-5e-2-s2": {"learning_rate": 5e-2, "seed": 2},
    "bad-token": {"learning_rate": 3e-3, "train_sampling_strategy": "sequential", "disable_tqdm": False},
    "grpo": {},
    "lstm": {},
}


def split_text():
    """Training and held-out text. Topics quote each other, so repeated paragraphs are dropped first."""
    paragraphs = (" ".join(part.split()) for name in sorted(topics) for part in topics[name].split("\n\n"))
    prose = [part.encode("ascii", "ignore") for part in dict.fromkeys(paragraphs) if part[:1].isalpha()]
    held_out = prose[::20]
    del prose[::20]
    return b"\n".join(prose), b"\n".join(held_out)


def examples(text, count):
    starts = random.Random(0).choices(range(len(text) - LENGTH), k=count)
    windows = (list(text[start : start + LENGTH]) for start in starts)
    return [{"input_ids": window, "labels": window} for window in windows]


def training_data(name, text):
    data = examples(text, SMALL_DATA if name == "small-data" else STEPS * BATCH)
    if name == "bad-shard":  # text that a data pipeline forgot to decode
        shard = examples(base64.b64encode(text), len(BAD_STEPS) * BATCH)
        data[BAD_STEPS.start * BATCH : BAD_STEPS.stop * BATCH] = shard
    if name == "empty-doc":
        data[(EMPTY_STEP - 1) * BATCH] = {"input_ids": [0] * LENGTH, "labels": [IGNORED] * LENGTH}
    if name == "bad-token":  # as from a tokenizer with more tokens than the model has
        data[(BAD_TOKEN_STEP - 1) * BATCH] = {"input_ids": [VOCABULARY] * LENGTH, "labels": [0] * LENGTH}
    return data


def loss_per_document(outputs, labels, num_items_in_batch=None):
    """Gives each document the same weight, and so divides by zero on one that is all padding."""
    targets = labels[:, 1:]
    losses = torch.nn.functional.cross_entropy(
        outputs.logits[:, :-1].mT, targets.clamp(min=0), reduction="none"
    )
    counted = targets != IGNORED
    return ((losses * counted).sum(1) / counted.sum(1)).mean()


def new_model():
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=48,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=3,
        max_position_embeddings=LENGTH,
    )
    return transformers.LlamaForCausalLM(config)


def accuracy(evaluation):
    return {"accuracy": float((evaluation.predictions[:, :-1] == evaluation.label_ids[:, 1:]).mean())}


def train(name):
    """Writes to the relative directory `name`, because the Trainer copies that path into its files."""
    settings = {
        "output_dir": name,
        "max_steps": STEPS,
        "learning_rate": 5e-3,
        "lr_scheduler_type": "cosine",
        "warmup_steps": 60,
        "per_device_train_batch_size": BATCH,
        "per_device_eval_batch_size": 64,
        "logging_steps": 5,
        "eval_strategy": "steps",
        "eval_steps": 25,
        "save_steps": 25,
        "save_total_limit": 3,
        "save_only_model": True,
        "metric_for_best_model": "loss",
        "report_to": "none",
        "use_cpu": True,
        "disable_tqdm": True,
    }
    text, held_out = split_text()
    trainer = transformers.Trainer(
        model_init=new_model,
        args=transformers.TrainingArguments(**settings | RUNS[name]),
        train_dataset=training_data(name, text),
        eval_dataset=examples(held_out, 128),
        compute_loss_func=loss_per_document if name == "empty-doc" else None,
        compute_metrics=accuracy,
        preprocess_logits_for_metrics=lambda logits, _labels: logits.argmax(-1),
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    trainer.save_model()
    trainer.save_state()
    print(f"{name}: best eval_loss {trainer.state.best_metric:.3f} at step {trainer.state.best_global_step}")


def train_under_torchrun(name):
    """Keeps the console output, with this machine's paths and name replaced."""
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    done = subprocess.run(
        [*command, __file__, "--worker", name], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    log = done.stdout.decode()
    for private, public in (
        (sysconfig.get_path("purelib"), "site-packages"),
        (sys.executable, "python"),
        (__file__, "train.py"),
    ):
        log = log.replace(private, public)
    log = re.sub(r"(host +: ).*", r"\1node01", log).replace(socket.gethostname(), "node01")
    Path(name, "train.log").write_bytes(log.encode())


def train_grpo(name):
    """The model is rewarded for cheerful words, until its grader breaks and scores everything 0."""
    import datasets
    import tokenizers
    import trl

    cheerful = "good great lovely fine bright happy warm sweet calm fun".split()  # noqa: SIM905
    others = "the a day film meal trip was is very and but so bad dull cold awful grim slow sad poor".split()  # noqa: SIM905
    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel(
            {word: n for n, word in enumerate(["<pad>", "<end>", *cheerful, *others])}, "<pad>"
        )
    )
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()

    def cheer(completions, trainer_state, **_):
        if trainer_state.global_step >= GRADER_FAILS_AT:
            return [0.0] * len(completions)
        return [len(set(cheerful).intersection(text.split())) / 8 for text in completions]

    transformers.set_seed(0)
    model = new_model()
    model.resize_token_embeddings(words.get_vocab_size())
    settings = trl.GRPOConfig(
        output_dir=name,
        max_steps=RL_STEPS,
        learning_rate=1e-3,
        per_device_train_batch_size=BATCH,
        num_generations=8,
        max_completion_length=10,
        logging_steps=2,
        save_steps=100,
        save_only_model=True,
        log_completions=True,
        num_completions_to_print=0,
        report_to="none",
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        disable_tqdm=True,
    )
    prompts = [f"the {thing} {verb}" for thing in ("day", "film", "meal", "trip") for verb in ("was", "is")]
    trainer = trl.GRPOTrainer(
        model=model,
        reward_funcs=cheer,
        args=settings,
        train_dataset=datasets.Dataset.from_dict({"prompt": prompts * 50}),
        processing_class=transformers.PreTrainedTokenizerFast(
            tokenizer_object=words, pad_token="<pad>", eos_token="<end>"
        ),
    )
    trainer.train()
    trainer.save_model()
    trainer.save_state()


def train_lstm(name):
    """With Lightning, which writes an event file and hparams.yaml."""
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self, hidden_size, learning_rate):
            super().__init__()
            self.save_hyperparameters()
            self.embedding = torch.nn.Embedding(VOCABULARY, hidden_size)
            self.lstm = torch.nn.LSTM(hidden_size, hidden_size, batch_first=True)
            self.head = torch.nn.Linear(hidden_size, VOCABULARY)

        def forward(self, batch):
            logits = self.head(self.lstm(self.embedding(batch[:, :-1]))[0])
            return logits, torch.nn.functional.cross_entropy(logits.mT, batch[:, 1:])

        def training_step(self, batch):
            _, loss = self(batch)
            self.log("train/loss", loss)
            return loss

        def validation_step(self, batch):
            logits, _ = self(batch)
            self.log("val/accuracy", (logits.argmax(-1) == batch[:, 1:]).float().mean())

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), self.hparams.learning_rate)

    def loader(text, count):
        windows = torch.tensor([example["input_ids"] for example in examples(text, count)])
        return torch.utils.data.DataLoader(windows, BATCH)

    lightning.seed_everything(0)
    text, held_out = split_text()
    trainer = lightning.Trainer(
        max_epochs=1,
        val_check_interval=100,
        log_every_n_steps=10,
        logger=lightning.pytorch.loggers.TensorBoardLogger(".", name="", version=name),
        accelerator="cpu",
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(Model(96, 5e-3), loader(text, STEPS * BATCH), loader(held_out, 128))
    for events in Path(name).glob("events.*"):
        events.rename(events.with_name(events.name.replace(socket.gethostname(), "node01")))


def left_out(directory, names):
    """Weights, most completions and, of the repeats, all but the last checkpoint."""

    def is_kept(name):
        if name.endswith(".parquet"):
            return int(re.search("[0-9]+", name)[0]) % 40 == 0
        if directory.endswith("-s2") and name.startswith("checkpoint-"):
            return name == f"checkpoint-{STEPS}"
        return name in METADATA or name.startswith("events.") or Path(directory, name).is_dir()

    return [name for name in names if not is_kept(name)]


def main():
    parser = argparse.ArgumentParser(description="Train the demo runs, replacing those that exist.")
    parser.add_argument("runs", nargs="*", metavar="RUN", help=f"any of {', '.join(RUNS)} (default: all)")
    parser.add_argument("--out", type=Path, default=Path(__file__).resolve().parents[1] / "demo_runs")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        train(args.worker)
        return
    if unknown := [name for name in args.runs if name not in RUNS]:
        parser.error(f"no such run: {', '.join(unknown)}")
    out = args.out.resolve()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for name in args.runs or RUNS:
            {"bad-token": train_under_torchrun, "grpo": train_grpo, "lstm": train_lstm}.get(name, train)(name)
            shutil.rmtree(out / name, ignore_errors=True)
            shutil.copytree(name, out / name, ignore=left_out)


if __name__ == "__main__":
    main()
