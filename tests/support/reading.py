"""For the screens that read files on their own threads."""

import asyncio
import time
from dataclasses import replace

import pyarrow
import pyarrow.parquet

from tests.support.cli import DEADLINE
from tests.support.files import PROJECT, write_checkpoint
from tests.support.screen import snapshot_of

COMPLETIONS = PROJECT / "tests" / "fixtures" / "completions"  # written by TRL, or the way that it does


def until(screen, condition):
    """Lets the app run until the condition holds of a settled screen."""
    deadline = time.monotonic() + DEADLINE

    async def wait():
        while not condition():
            assert time.monotonic() < deadline, screen.text
            await asyncio.sleep(0.01)

    while not condition():
        screen.do(wait)
    return screen


def shows(screen, *words):
    return until(screen, lambda: all(word in screen.prose for word in words))


def one_run(directory, **fields):
    """A snapshot of a running run in this directory."""
    write_checkpoint(directory, 50)
    snapshot = snapshot_of(directory)
    return snapshot._replace(runs=(replace(snapshot.runs[0], **fields),))


def write_samples(run, step, **columns):
    path = run / "completions" / f"completions_{step:05d}.parquet"
    path.parent.mkdir(parents=True, exist_ok=True)
    prompts = ["a question"] * len(columns["completion"])
    pyarrow.parquet.write_table(pyarrow.table({"prompt": prompts, **columns}), path)
    return path
