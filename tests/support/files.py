"""Run directories for tests: real Trainer output, and made-up files in the Trainer's format."""

import json
import os
import shutil
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parents[2]
REAL = PROJECT / "tests" / "fixtures" / "real"
SAMPLES = PROJECT.parent / "shared" / "samples"
CORPUS = PROJECT.parent / "shared" / "corpus"

needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="the published sample runs are absent")
needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason="the corpus of public runs is absent")


def restore_real(target, name=""):
    """Copy the real runs (or those under `name`) into `target`, with the times that git loses."""
    shutil.copytree(REAL / name, target / name, dirs_exist_ok=True)
    for relative, seconds in json.loads((REAL / "mtimes.json").read_text()).items():
        if (target / relative).exists():
            os.utime(target / relative, (seconds, seconds))
    return target / name


def history(steps, every=10, eval_every=50, scale=1.0):
    """The rows of a healthy run up to `steps`. A longer history starts with a shorter one."""
    rows = []
    for step in range(every, steps + 1, every):
        loss = scale * (0.5 + 300 / (100 + step))
        where = {"epoch": step / 100, "step": step}
        rows.append({**where, "grad_norm": 1 + step % 7 / 10, "learning_rate": 1e-3, "loss": loss})
        if eval_every and step % eval_every == 0:
            rows.append({**where, "eval_loss": loss + 0.1, "eval_runtime": 0.5})
    return rows


def state_text(rows, **fields):
    step = max((row.get("step", 0) for row in rows), default=0)
    state = {
        "best_metric": None,
        "best_model_checkpoint": None,
        "epoch": step / 100,
        "global_step": step,
        "log_history": rows,
        "logging_steps": 10,
        "max_steps": 1000,
        "trial_params": None,
        **fields,
    }
    return json.dumps(state, indent=2, sort_keys=True) + "\n"


def write_state(directory, rows, mtime=None, **fields):
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / "trainer_state.json"
    path.write_text(state_text(rows, **fields))
    if mtime is not None:
        os.utime(path, (mtime, mtime))
    return path


def write_checkpoint(run, step, rows=None, mtime=None, **fields):
    rows = history(step) if rows is None else rows
    return write_state(run / f"checkpoint-{step}", rows, mtime, global_step=step, **fields)
