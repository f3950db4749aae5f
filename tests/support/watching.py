"""A background `tsmon watch`, or a script that starts one, and the runs that it is shown."""

import contextlib
import os
import signal
import subprocess

import pytest

from tests.support.cli import DEADLINE, environment, strict_json, wait_for
from tests.support.files import history


class Background:
    def __init__(self, command, directory, variables):
        self._out, self._err = directory / "stdout.txt", directory / "stderr.txt"
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                cwd=directory,
                env=environment(**variables),
                start_new_session=True,
            )

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    @property
    def events(self):
        return [strict_json(line) for line in self.out.split("\n")[:-1]]

    def until(self, condition):
        return wait_for(condition, lambda: self.out + self.err)

    def says(self, text):
        self.until(lambda: text in self.out + self.err)

    def wait(self):
        return self.process.wait(DEADLINE)


@pytest.fixture
def background(tmp_path):
    """Starts commands in `tmp_path`, and ends whatever is left of them."""
    started = []

    def start(*command, **variables):
        started.append(Background(command, tmp_path, variables))
        return started[-1]

    yield start
    for one in started:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(one.process.pid, signal.SIGKILL)
        one.process.wait()


def gone_nan(steps):
    """A history whose loss is NaN from step 110."""
    rows = history(100)
    return rows + [{"step": step, "loss": float("nan")} for step in range(110, steps + 1, 10)]
