"""Real processes that train, started by a shell as a user would."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.cli import wait_for
from tsmon.hosts import proc
from tsmon.hosts.processes import ProcessTable

TRAIN = f"{sys.executable} {Path(__file__).with_name('trainer.py')}"
needs_titles = pytest.mark.skipif(not find_spec("setproctitle"), reason="needs setproctitle")
needs_proc = pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs Linux's /proc")


@pytest.fixture
def shell(tmp_path):
    """Starts command lines in `tmp_path`, and ends whatever is left of them."""
    started = []

    def start(line):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        started.append(subprocess.Popen(["bash", "-c", line], cwd=tmp_path, start_new_session=True, **quiet))
        return started[-1]

    yield start
    for process in started:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture
def no_other_jobs(tmp_path, monkeypatch):
    """For `--jobs` and `in_use`, which take in every job of whoever runs the tests, and its terminal."""
    pids = proc.pids
    monkeypatch.setattr(
        proc, "pids", lambda: {pid for pid in pids() if Path(proc.link(pid, "cwd")).is_relative_to(tmp_path)}
    )


def saved(directory):
    wait_for(lambda: any(directory.glob("checkpoint-*/trainer_state.json")))
    return directory


def job_of(live, condition=lambda job: job.pid):
    """Wait for the job of the only run."""
    (job,) = live.until(
        lambda now: len(now.runs) == 1 and any(map(condition, now.jobs.values()))
    ).jobs.values()
    return job


def listed(pid):
    """The process as a sampler first sees it."""
    table = ProcessTable()
    table.scan()
    return next(one for one in table.listing([pid]) if one.pid == pid)


def statuses(live):
    """Every status that was shown once the first reading was over."""
    return {run.status for snapshot in live.seen if not snapshot.loading for run in snapshot.runs}


def trains_on(live, seconds=1.5):
    """Wait for longer than a death takes to show, and for a later step. No run was failed meanwhile."""
    time.sleep(seconds)
    step = live.until_run(lambda run: True).step
    live.until_run(lambda run: run.step > step)
    assert "failed" not in statuses(live)
