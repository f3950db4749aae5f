"""The table of trainers. To add one, write its record and list it in `_RECORDS`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache, reduce
from typing import Any

from tsmon.frameworks import (
    detectron2,
    detr,
    fairseq,
    keras,
    lightning,
    llama_factory,
    megatron,
    mmengine,
    nanogpt,
    ray,
    swift,
    timm,
    torchtitan,
    torchtune,
    trackers,
    transformers,
    trl,
    ultralytics,
    verl,
)
from tsmon.model.framework import Framework, ParamNames, StepUnit, matcher

# Records with one name are joined, so a trainer that builds on another holds only what it adds.
_RECORDS = (
    transformers.FRAMEWORK,
    trl.FRAMEWORK,
    llama_factory.FRAMEWORK,
    swift.FRAMEWORK,
    ray.FRAMEWORK,
    lightning.FRAMEWORK,
    ultralytics.FRAMEWORK,
    timm.FRAMEWORK,
    detectron2.FRAMEWORK,
    detr.FRAMEWORK,
    trackers.WANDB,
    trackers.MLFLOW,
    trackers.TRACKIO,
    fairseq.FRAMEWORK,
    keras.FRAMEWORK,
    megatron.FRAMEWORK,
    mmengine.FRAMEWORK,
    nanogpt.FRAMEWORK,
    torchtitan.FRAMEWORK,
    torchtune.FRAMEWORK,
    verl.FRAMEWORK,
)


def _join(first: Any, later: Any) -> Any:
    """Lists of names are put end to end. Of single values, the first that is given holds."""
    if not later or (isinstance(later, tuple) and not any(later)):  # most parts are left out
        return first
    if isinstance(first, Framework):
        return Framework(*map(_join, vars(first).values(), vars(later).values()))
    if hasattr(first, "_make"):
        return first._make(map(_join, first, later))
    if isinstance(first, dict):
        return first | later | {key: _join(first[key], later[key]) for key in first if key in later}
    return tuple(dict.fromkeys(first + later)) if isinstance(first, tuple) else first or later


def _joined(records: Iterable[Framework]) -> Framework:
    return reduce(_join, records)


FRAMEWORKS = {one.name: _joined(same for same in _RECORDS if same.name == one.name) for one in _RECORDS}
DEFAULT = FRAMEWORKS["transformers"]  # of files whose names do not tell: console logs and event files
ANY = _joined(FRAMEWORKS.values())  # for a question about a name that comes from no one run
FILE_NAMES: dict[str, Any] = ANY.files._asdict()  # an ssh host gets this in place of the module
DIALECTS = {name: one.console for name, one in FRAMEWORKS.items() if name and one.console.marks}

_BY_FILE = {name: one for one in FRAMEWORKS.values() for name in (*one.files.state, *one.files.logs)}


def params_of(frameworks: Iterable[Framework]) -> ParamNames:
    """For runs that are seen together. One trainer's `name` or `data` says nothing of another's."""
    return _params_of(frozenset(one.name for one in frameworks))


@lru_cache(64)
def _params_of(names: frozenset[str | None]) -> ParamNames:
    return _joined(one for one in FRAMEWORKS.values() if one is DEFAULT or one.name in names).params


def framework_of(path: str) -> Framework:
    """The trainer that wrote this state file or log."""
    return _BY_FILE.get(path.rpartition("/")[2], DEFAULT)


@lru_cache(256)
def framework_for(name: str, step_unit: StepUnit, metrics: tuple[str, ...]) -> Framework:
    """For a recording: the record of that name, or one that its metrics mark, or else a plain one.

    The roles that the record leaves open go by their usual names. It keeps one open with an empty tuple.
    """
    from tsmon.frameworks.usual import VALIDATION, usual_roles, usual_totals

    marked = (one for one in FRAMEWORKS.values() if any(map(matcher(one.metrics.marks), metrics)))
    record = (
        FRAMEWORKS.get(name) or next(marked, None) or Framework(name, is_hand_written=name != "tensorboard")
    )
    roles: dict[str, tuple[str, ...]] = {role: (metric,) for role, metric in usual_roles(metrics).items()}
    roles |= {role: own and own + roles.get(role, ()) for role, own in record.metrics.roles.items()}
    names = record.metrics._replace(roles=roles, val_names=record.metrics.val_names or (VALIDATION,))
    return replace(
        record,
        metrics=names,
        params=record.params._replace(totals=record.params.totals or usual_totals("reward" in roles)),
        step_unit=step_unit,
    )
