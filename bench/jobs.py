"""What watching a job adds to an idle monitor's CPU, on a machine with 1,000 other processes."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from bench.session import Session
from bench.terminal import Failure
from bench.workloads import scratch

_PROCESSES = 1000
_WINDOW = 60.0
_SETTLE_SECONDS = 20.0  # for a new process to be looked at again, as it is while it starts up

# A reader with and without its jobs, each in a process of its own, whose CPU clock counts nanoseconds.
_READER = """
import sys, time
from tsmon.collect.reader import Reader
from tsmon.hosts.feed import JobFeed
from tsmon.hosts.slurm import Slurm
from tsmon.sources.local import LocalSource
path, with_jobs, settle, window = sys.argv[1], sys.argv[2] == "True", float(sys.argv[3]), float(sys.argv[4])
source = LocalSource()
feed = JobFeed(source, Slurm()) if with_jobs else None
reader = Reader(source, {path: path}, False, None, lambda: None, time, feed)
reader.start()
time.sleep(settle)
began = time.process_time()
time.sleep(window)
print((time.process_time() - began) / window, len(reader.snapshot.jobs))
"""


def jobs(session: Session) -> None:
    """The CPU of squeue itself is not counted."""
    with session.attempt("a job among 1,000 processes"), contextlib.ExitStack() as stack:
        run = stack.enter_context(scratch()) / "run"
        _start(stack, "sh", "-c", f"for _ in $(seq {_PROCESSES}); do sleep 600 & done; wait")
        _start(stack, sys.executable, "-c", "import time; time.sleep(600)", "--output_dir", run)
        time.sleep(1)
        _save(run / "checkpoint-10")
        readers = [
            _start(stack, sys.executable, "-c", _READER, run, with_jobs, _SETTLE_SECONDS, _WINDOW)
            for with_jobs in (False, True)
        ]
        (without, _), (watching, found) = (map(float, one.communicate()[0].split()) for one in readers)
        if not found:
            raise Failure("the job was not found")
        session.note("jobs cpu", "1,000 processes", watching - without)


def _start(stack: contextlib.ExitStack, *command: object) -> subprocess.Popen[bytes]:
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, start_new_session=True)
    stack.enter_context(process)
    stack.callback(_end, process)
    return process


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)


def _save(checkpoint: Path) -> None:
    checkpoint.mkdir(parents=True)
    state = {"global_step": 10, "max_steps": 1000, "log_history": [{"step": 10, "epoch": 0.1, "loss": 2.0}]}
    (checkpoint / "trainer_state.json").write_text(json.dumps(state, indent=2))
