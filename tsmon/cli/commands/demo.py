"""`tsmon demo`: the monitor on a replay of demo_runs/, written as the Trainer would write it."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import re
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tsmon.cli.messages import UsageError, say

STATE = "trainer_state.json"
_SETTINGS = ("config.json", "training_args.bin")
# A model of one byte stands in for the weights, so that there is a best to name.
_HEADER = b'{"stand_in":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}'
_WEIGHTS = len(_HEADER).to_bytes(8, "little") + _HEADER + b"\0"
LOG = "train.log"  # only of the run that dies
_KEPT = 3  # the save_total_limit that the runs were trained with


class Schedule(NamedTuple):
    start: int  # the step of the newest checkpoint when the demo opens
    pace: float  # seconds from one checkpoint to the next


# The paces differ, so that something changes about every two seconds, for over three minutes.
# `bad-shard` opens with its spike behind it, and `empty-doc` a few checkpoints short of NaN.
# `bad-token` dies within half a minute.
LIVE = {
    "lr-5e-3": Schedule(600, 5.0),
    "bad-shard": Schedule(550, 8.0),
    "empty-doc": Schedule(550, 6.0),
    "bad-token": Schedule(150, 4.5),
}
_FINISHED_AGO = 600  # seconds; all other runs ended before the demo opens
_ENDED_AGO = 7200  # for the run whose files do not record an end, so that only silence shows it
_FINISHED_STEP = 0.25  # seconds that a step of theirs took, much as in the live runs


def run(args: argparse.Namespace) -> int:
    from tsmon.cli.commands import monitor

    with contextlib.ExitStack() as cleanup:
        try:
            directory = cleanup.enter_context(_scratch_directory())
            replay = Replay(recordings(), Path(directory), time.time())
        except OSError as error:
            raise UsageError(f"cannot set up the demo: {error}") from None
        cleanup.enter_context(replay.playing())
        args.paths, args.remember, args.title = [directory], False, "demo"
        return monitor.run(args)


def recordings() -> Path:
    """demo_runs/, which is inside the package in a wheel and beside it in a checkout."""
    package = Path(__file__).resolve().parents[2]
    return package / "demo_runs" if (package / "demo_runs").is_dir() else package.parent / "demo_runs"


@contextlib.contextmanager
def _scratch_directory() -> Iterator[str]:
    """Removed however this process ends: if a signal kills it, a waiting shell sees its input close."""
    with tempfile.TemporaryDirectory(prefix="tsmon-demo-") as directory, contextlib.ExitStack() as stack:
        with contextlib.suppress(FileNotFoundError):  # Windows has no sh
            cleaner = subprocess.Popen(
                ["sh", "-c", 'read -r _; rm -rf -- "$0"', directory],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # out of reach of the terminal's signals
            )
            stack.enter_context(cleaner)
        yield directory


class Replay:
    """All the runs. Making one writes them as they stand at `opening`, a Unix time."""

    def __init__(self, source: Path, target: Path, opening: float) -> None:
        names = sorted(path.name for path in source.iterdir() if path.is_dir())
        self._runs = [LiveRun(source / n, target / n, LIVE[n], opening) for n in names if n in LIVE]
        for name in names:
            if not any((source / name).glob("checkpoint-*")):  # another trainer's
                for file in shutil.copytree(source / name, target / name).iterdir():
                    os.utime(file, (opening - _ENDED_AGO,) * 2)
            elif name not in LIVE:
                _copy_finished(source / name, target / name, opening - _FINISHED_AGO)

    @property
    def next_due(self) -> float | None:
        return min((run.due(run.coming[0]) for run in self._runs if run.coming), default=None)

    def advance(self, now: float) -> None:
        for run in self._runs:
            while run.coming and run.due(run.coming[0]) <= now:
                run.save_next()

    @contextlib.contextmanager
    def playing(self) -> Iterator[None]:
        """Keep up with the clock, from a thread that has stopped writing by the time this exits."""
        stop = threading.Event()
        failures: list[OSError] = []

        def play() -> None:
            try:
                while (due := self.next_due) is not None and not stop.wait(due - time.time()):
                    self.advance(time.time())
            except OSError as error:
                failures.append(error)  # reported later, as the monitor has the screen

        thread = threading.Thread(target=play, name="tsmon-demo", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            for error in failures:
                say(f"the demo's replay stopped early: {error}")


class LiveRun:
    """Saves a finished run's checkpoints again. Each held the part of the history up to its step."""

    def __init__(self, source: Path, target: Path, schedule: Schedule, opening: float) -> None:
        self._source, self._target, self._schedule, self._opening = source, target, schedule, opening
        self._last = last = max(source.glob("checkpoint-*"), key=_step_of)
        self._text = (last / STATE).read_text()
        self._final: dict[str, Any] = json.loads(self._text)
        self._interval: int = self._final["save_steps"]
        steps = range(self._interval, self._final["global_step"] + 1, self._interval)
        self.coming = [step for step in steps if step > schedule.start]
        self._on_disk = _rotated(
            [step for step in steps if step <= schedule.start], self._best(schedule.start)["step"]
        )
        self._log = (source / LOG).read_bytes() if (source / LOG).exists() else b""
        self._logged = 0  # bytes of it
        for step in self._on_disk:
            self._write(step)

    def due(self, step: int) -> float:
        """When this step's checkpoint is saved. The demo opens half-way between two."""
        return self._opening + ((step - self._schedule.start) / self._interval - 0.5) * self._schedule.pace

    def save_next(self) -> None:
        step = self.coming.pop(0)
        self._write(step)
        kept = _rotated([*self._on_disk, step], self._best(step)["step"])
        for old in set(self._on_disk) - set(kept):
            shutil.rmtree(self._target / f"checkpoint-{old}")
        self._on_disk = kept
        if not self.coming and self._log:
            self._write_log(len(self._log), self.due(step))
        elif not self.coming:
            _save(self._source, self._target, (self._source / STATE).read_text(), self.due(step))

    def _write(self, step: int) -> None:
        _save(self._last, self._target / f"checkpoint-{step}", self._state_text(step), self.due(step))
        if self._log:  # each save follows an evaluation
            evaluations = list(re.finditer(rb"\{'eval_loss'.*\n", self._log))
            self._write_log(evaluations[step // self._interval - 1].end(), self.due(step))

    def _write_log(self, end: int, when: float) -> None:
        with (self._target / LOG).open("ab") as log:
            log.write(self._log[self._logged : end])
        self._logged = end
        os.utime(self._target / LOG, (when, when))

    def _state_text(self, step: int) -> str:
        final, best = self._final, self._best(step)
        state: dict[str, Any] = final | {
            "best_global_step": best["step"],
            "best_metric": best["eval_loss"],
            "best_model_checkpoint": f"{self._source.name}/checkpoint-{best['step']}",
            "epoch": self._rows(step)[-1]["epoch"],
            "global_step": step,
            "log_history": [],
            "total_flos": final["total_flos"] * step / final["global_step"],
        }
        text = json.dumps(state, indent=2, sort_keys=True) + "\n"
        if step < final["max_steps"]:
            text = text.replace('"should_training_stop": true', '"should_training_stop": false')
        # The rows are cut from the recorded text: to format them again would delay the first screen.
        start, last_row = self._text.index('"log_history"'), self._text.rindex(f'"step": {step}\n')
        history = self._text[start : self._text.index("}", last_row) + 1]
        return text.replace('"log_history": []', f"{history}\n  ]")

    def _rows(self, step: int) -> list[dict[str, Any]]:
        return [row for row in self._final["log_history"] if row["step"] <= step]

    def _best(self, step: int) -> dict[str, Any]:
        """NaN compares as no better, here as in the Trainer."""
        return min((row for row in self._rows(step) if "eval_loss" in row), key=lambda row: row["eval_loss"])


def _rotated(steps: list[int], best: int) -> list[int]:
    """What the Trainer keeps: the best checkpoint and the newest others."""
    return sorted([best, *[step for step in steps if step != best][1 - _KEPT :]])


def _step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


def _copy_finished(source: Path, target: Path, ended: float) -> None:
    checkpoints = sorted(source.glob("checkpoint-*"), key=_step_of)
    for checkpoint in checkpoints:
        earlier = (_step_of(checkpoints[-1]) - _step_of(checkpoint)) * _FINISHED_STEP
        _save(source, target / checkpoint.name, (checkpoint / STATE).read_text(), ended - earlier)
    _save(source, target, (source / STATE).read_text(), ended)
    if (source / "completions").is_dir():
        shutil.copytree(source / "completions", target / "completions")


def _save(source: Path, directory: Path, state: str, when: float) -> None:
    """In the Trainer's order, which puts the state file last."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, data in (
        *((name, (source / name).read_bytes()) for name in _SETTINGS),
        ("model.safetensors", _WEIGHTS),
        (STATE, state.encode()),
    ):
        (directory / name).write_bytes(data)
        os.utime(directory / name, (when, when))
