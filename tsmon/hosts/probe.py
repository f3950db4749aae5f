"""The main module on an ssh server: the probe, with a sampler. Standard library of Python 3.8 only."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tsmon.hosts.gpus import from_nvidia_smi
from tsmon.hosts.report import Wants
from tsmon.hosts.sampler import Sampler
from tsmon.hosts.slurm import Slurm
from tsmon.sources.ssh.probe import serve

_GPU_SECONDS = 15.0  # each reading starts two processes


def _sampling(send: Callable[[object], None]) -> Callable[[Any], None]:
    def report(fields: dict[str, Any]) -> None:
        send({"failure": repr(sampler.failure)} if sampler.failure else fields)

    sampler = Sampler(report, Slurm(), from_nvidia_smi, _GPU_SECONDS)
    return lambda fields: sampler.want(Wants(*fields))


def main() -> None:
    serve(_sampling)
