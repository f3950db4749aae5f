"""Installs each tool as a user would, in an environment of its own under `.bench/`."""

from __future__ import annotations

import functools
import shutil
import subprocess
import sys
from pathlib import Path

from bench.workloads import CACHE, PROJECT

PEERS = {
    "leet": ("wandb==0.32.0",),
    "terminalboard": ("terminalboard==0.5.3", "plotext==5.3.2"),  # it fails on plotext 6
    "losslint": ("losslint==0.4.1",),
}
OFFLINE = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}


@functools.cache
def programs(tool: str) -> Path:
    """The `bin` directory of a tool. tsmon is installed afresh from the checkout, once a process."""
    if tool != "tsmon":
        return _environment(tool, PEERS[tool], made_from=" ".join(PEERS[tool]))
    # With the build backend at hand, the refresh needs no network and takes two seconds.
    directory = _environment(tool, (str(PROJECT), "hatchling"), (PROJECT / "pyproject.toml").read_text())
    _install(directory, "--no-build-isolation", "--no-deps", "--force-reinstall", str(PROJECT))
    return directory


def _environment(tool: str, requirements: tuple[str, ...], made_from: str) -> Path:
    directory = CACHE / "envs" / tool
    stamp, made_from = directory / "made-from.txt", f"{sys.version}\n{made_from}"
    if not stamp.exists() or stamp.read_text() != made_from:
        print(f"installing {tool}", file=sys.stderr)
        shutil.rmtree(directory, ignore_errors=True)
        _run(sys.executable, "-m", "venv", directory)
        _install(directory / "bin", *requirements)
        stamp.write_text(made_from)
    return directory / "bin"


def _install(directory: Path, *arguments: str) -> None:
    _run(directory / "python", "-m", "pip", "install", "--compile", "--disable-pip-version-check", *arguments)


def _run(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"bench: `{' '.join(map(str, command))}` failed:\n{done.stderr.strip()}")
