"""Train the runs of demo_runs/ with the real Hugging Face Trainer.

    OMP_NUM_THREADS=1 python scripts/make_demo_runs.py [RUN...] [--out DIRECTORY]

Needs torch, transformers 5 and accelerate, which are no dependencies of tsmon. Nothing is downloaded:
a small Llama learns to predict the next byte of the language reference that ships with Python.
"""

import argparse
import base64
import os
import random
import shutil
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
IGNORED = -100  # the label of padding
METADATA = ("trainer_state.json", "training_args.bin", "config.json")

RUNS = {
    "lr-3e-4": {"learning_rate": 3e-4},
    "lr-5e-3": {"learning_rate": 5e-3},
    "lr-5e-2": {"learning_rate": 5e-2},
    "small-data": {},
    "bad-shard": {"learning_rate": 2e-3, "train_sampling_strategy": "sequential"},
    "empty-doc": {"learning_rate": 1e-3, "train_sampling_strategy": "sequential"},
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


def all_but_metadata(directory, names):
    return [name for name in names if name not in METADATA and not Path(directory, name).is_dir()]


def main():
    parser = argparse.ArgumentParser(description="Train the demo runs, replacing those that exist.")
    parser.add_argument("runs", nargs="*", metavar="RUN", help=f"any of {', '.join(RUNS)} (default: all)")
    parser.add_argument("--out", type=Path, default=Path(__file__).resolve().parents[1] / "demo_runs")
    args = parser.parse_args()
    if unknown := [name for name in args.runs if name not in RUNS]:
        parser.error(f"no such run: {', '.join(unknown)}")
    out = args.out.resolve()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for name in args.runs or RUNS:
            train(name)
            shutil.rmtree(out / name, ignore_errors=True)
            shutil.copytree(name, out / name, ignore=all_but_metadata)


if __name__ == "__main__":
    main()
