"""`tsmon check` against `losslint check`, on the very same files."""

from __future__ import annotations

import subprocess
from pathlib import Path

from bench.environments import programs
from bench.session import Session
from bench.terminal import Failure, clean_environment, now
from bench.workloads import scratch


def check(session: Session) -> None:
    for size in (size for size in session.sizes if size != "S"):
        with scratch() as home:
            session.workload(size).copy(home / "runs")
            for _ in range(session.repeats):
                for tool in (tool for tool in session.tools if tool in ("tsmon", "losslint")):
                    with session.attempt(f"{tool} check on {size}"):
                        session.note("check", size, _time_check(tool, home), tool)


def _time_check(tool: str, home: Path) -> float:
    command, env = [programs(tool) / tool, "check", home / "runs"], clean_environment(home)
    began = now()
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    seconds = now() - began
    if done.returncode not in (0, 1) or not done.stdout or "Traceback" in done.stderr:  # 1: a finding
        raise Failure(f"exited with status {done.returncode} and no report; it said:\n{done.stderr}")
    return seconds
