"""Running tsmon's commands: in this process for speed, or as the real program."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pytest

from tsmon.cli.main import main

TSMON = [sys.executable, "-m", "tsmon"]
DEADLINE = 60  # seconds; only a failing test waits this long


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return strict_json(self.out)


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"bare {constant} in JSON")

    return json.loads(text, parse_constant=refuse)


@pytest.fixture
def tsmon(capfd, tmp_path, monkeypatch):
    """Calls `main` in `tmp_path`."""
    monkeypatch.chdir(tmp_path)

    def call(*words):
        code = main([str(word) for word in words])
        return Result(code, *capfd.readouterr())

    return call


def environment(**variables):
    """With the `tsmon` under test first on the PATH."""
    return {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", **variables}


def run_tsmon(*words, cwd=None, **variables):
    command = [*TSMON, *map(str, words)]
    return subprocess.run(
        command, capture_output=True, cwd=cwd, env=environment(**variables), timeout=DEADLINE
    )


def wait_for(condition, what=lambda: ""):
    deadline = time.monotonic() + DEADLINE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting: {what()}"
        time.sleep(0.01)
    return value
