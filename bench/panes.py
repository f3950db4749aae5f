"""What it costs to read a job's terminal, beyond reading the same output from a file."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil

from bench.session import Session
from bench.terminal import Failure
from bench.workloads import scratch

_WINDOW = 60.0
_SETTLE_SECONDS = 20.0  # until the rest that a reader starts with is used up

# It has filled the history, draws its bar ten times a second and prints a row every second.
_JOB = r"""
import json, os, sys, time
folder = sys.argv[-1] + "/checkpoint-1"
os.makedirs(folder)
with open(folder + "/trainer_state.json", "w") as file:
    json.dump({"global_step": 1, "max_steps": 100000, "log_history": []}, file)
print("a line from the start of the job, which is about as long as a row\n" * 2000)
for step in range(1, 3000):
    if step % 10 == 0:
        row = {"loss": round(1 + 9 / step, 4), "grad_norm": 0.5, "learning_rate": 0.001, "epoch": step / 1000}
        print("\r" + " " * 79 + "\r" + str(row))
    print(f"\r  1%|#    | {step}/100000 [{step // 600:02}:{step // 10 % 60:02}<59:00, 10.00it/s]", end="")
    sys.stdout.flush()
    time.sleep(0.1)
"""

# Its own CPU, its children's and the server's.
_READER = """
import resource, sys, time
from tsmon.collect.monitor import Monitor
path, server, settle, window = sys.argv[1], sys.argv[2], float(sys.argv[3]), float(sys.argv[4])
def used():
    clients = resource.getrusage(resource.RUSAGE_CHILDREN)
    with open(f"/proc/{server}/schedstat") as file:
        return time.process_time() + clients.ru_utime + clients.ru_stime + int(file.read().split()[0]) / 1e9
monitor = Monitor([path])
monitor.start(lambda: None)
time.sleep(settle)
began = used()
time.sleep(window)
print((used() - began) / window, len(monitor.snapshot().runs[0].metrics.get("loss", ())))
"""


def panes(session: Session) -> None:
    for program in filter(shutil.which, ("tmux", "screen")):
        with session.attempt(f"a job in {program}"), contextlib.ExitStack() as stack:
            readers = [_reader(stack, program, ending) for ending in ("", "2>&1 | tee run.log")]
            (pane, rows), (file, _) = (map(float, one.communicate()[0].split()) for one in readers)
            if rows < _WINDOW:
                raise Failure("the terminal was not read")
            session.note("pane cpu", program, pane - file)


def _reader(stack: contextlib.ExitStack, program: str, ending: str) -> subprocess.Popen[bytes]:
    folder = stack.enter_context(scratch())
    (folder / "job.py").write_text(_JOB)
    server = _server(program, folder, f"{shlex.quote(sys.executable)} job.py --output_dir run {ending}")
    stack.callback(server.terminate)
    time.sleep(2)
    arguments = map(str, (folder, server.pid, _SETTLE_SECONDS, _WINDOW))
    command = [sys.executable, "-c", _READER, *arguments]
    return stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))


def _server(program: str, folder: Path, line: str) -> psutil.Process:
    if program == "tmux":
        command = ["tmux", "-f", os.devnull, "-S", f"{folder}/socket", "new", "-dP", "-F", "#{pid}", line]
        return psutil.Process(int(subprocess.check_output(command, cwd=folder)))
    variables = {**os.environ, "SCREENDIR": str(folder / ".sockets")}
    command = ["screen", "-c", os.devnull, "-h", "1024", "-DmS", "bench", "sh", "-c", line]
    return psutil.Process(subprocess.Popen(command, cwd=folder, env=variables).pid)
