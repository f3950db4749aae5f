"""Which parameters differ between runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol

from tsmon.frameworks.table import ANY
from tsmon.model.params import Param

_ADAPTER, _MODEL = "adapter.peft_type", "model.model_type"


class Configured(Protocol):
    """A run, as far as this module needs it."""

    @property
    def path(self) -> str: ...
    @property
    def params(self) -> Mapping[str, Param]: ...

    @property
    def overridden(self) -> Mapping[str, str]: ...


def in_force(run: Configured) -> Mapping[str, Param]:
    """With None for each parameter that is overridden."""
    return {**run.params, **dict.fromkeys(run.overridden)} if run.overridden else run.params


def has_no_adapter(run: Configured) -> bool:
    """A run that records its model but no adapter is known to have none."""
    return _MODEL in run.params and _ADAPTER not in run.params


def differing_params(runs: Sequence[Configured]) -> dict[str, dict[str, Param]]:
    """Values by key and run path. One that a run does not record is None, and is no difference.

    One that another parameter overrides is None too.
    """
    return split_params(runs)[0]


def split_params(runs: Sequence[Configured]) -> tuple[dict[str, dict[str, Param]], int]:
    """The parameters that differ, and the number that are equal in the two or more runs that record them."""
    seen: dict[str, Param] = {}
    shared: set[str] = set()
    differing: set[str] = set()
    for run in runs:
        for key, value in in_force(run).items():
            if key not in seen:
                seen[key] = value
            elif value == seen[key]:
                shared.add(key)
            else:
                differing.add(key)
    if _ADAPTER in seen and any(map(has_no_adapter, runs)):
        differing.add(_ADAPTER)
    bookkeeping = set(ANY.params.bookkeeping)
    keys = [key for key in seen if key in differing and key not in bookkeeping]
    table: dict[str, dict[str, Param]] = {key: {} for key in keys}
    for run in runs:
        params = in_force(run)
        for key in keys:
            table[key][run.path] = params.get(key)
    return table, len(shared - differing - bookkeeping)
