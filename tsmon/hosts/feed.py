"""The latest Report of a source's host, whether its sampler runs here or in the probe."""

from __future__ import annotations

import math
import threading
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from tsmon.hosts.gpus import Nvml
from tsmon.hosts.report import Report, Wants
from tsmon.hosts.sampler import Sampler
from tsmon.hosts.slurm import Slurm
from tsmon.sources.base import Source

_LARGEST = 2**64
_fields = cache(get_type_hints)


class JobFeed:
    """It wakes the source's reader when there is a new `report`."""

    def __init__(self, source: Source, slurm: Slurm) -> None:
        self.report = Report()
        self._wake = source.wake
        self._lock = threading.Lock()
        self._remote = source.job_channel(self._receive)
        self._sampler = None if self._remote else Sampler(self._update, slurm, Nvml().devices)

    def want(self, wants: Wants) -> None:
        if self._remote:
            self._remote(wants)
        elif self._sampler:
            self._sampler.want(wants)

    def check(self) -> None:
        """Raises what the sampler raised, so that a fault of ours never passes for a live job."""
        if self._sampler and self._sampler.failure:
            raise self._sampler.failure

    def close(self) -> None:
        if self._sampler:
            self._sampler.close()

    def _update(self, fields: dict[str, Any]) -> None:
        with self._lock:
            self.report = self.report._replace(**fields)
        self._wake()

    def _receive(self, fields: object) -> None:
        """Raises ValueError."""
        if not isinstance(fields, dict) or not fields.keys() <= set(Report._fields):
            raise ValueError(f"{fields!r:.200}")
        self._update({name: _decoded(value, _fields(Report)[name]) for name, value in fields.items()})


def _decoded(value: Any, kind: Any) -> Any:
    """A value of the annotated type, from its JSON. Raises ValueError."""
    if isinstance(kind, UnionType):
        return None if value is None else _decoded(value, get_args(kind)[0])
    if get_origin(kind) is tuple and isinstance(value, list):
        kinds = get_args(kind)
        kinds = kinds[:1] * len(value) if kinds[-1] is ... else kinds
        return tuple(_decoded(*pair) for pair in zip(value, kinds, strict=True))
    if hasattr(kind, "_fields") and isinstance(value, list):
        return kind(*(_decoded(*pair) for pair in zip(value, _fields(kind).values(), strict=True)))
    if type(value) is not kind and (type(value), kind) != (int, float):
        raise ValueError("a value of the wrong type")
    if kind in (int, float) and not (abs(value) < _LARGEST and math.isfinite(value)):
        raise ValueError("a number out of range")
    if kind is str and "\0" in value:
        raise ValueError("an invalid name")
    return value
