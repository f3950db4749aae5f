"""The table of trainers. To add one, write its record and list it in `_RECORDS`."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from typing import Any

from tsmon.frameworks import llama_factory, ray, swift, transformers, trl
from tsmon.model.framework import Framework

# Records with one name are joined, so a trainer that builds on another holds only what it adds.
_RECORDS = (
    transformers.FRAMEWORK,
    trl.FRAMEWORK,
    llama_factory.FRAMEWORK,
    swift.FRAMEWORK,
    ray.FRAMEWORK,
)


def _join(first: Any, later: Any) -> Any:
    """Lists of names are put end to end. Of single values, the first that is given holds."""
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

_BY_FILE = {name: one for one in FRAMEWORKS.values() for name in (*one.files.state, *one.files.logs)}


def framework_of(path: str) -> Framework:
    """The trainer that wrote this state file or log."""
    return _BY_FILE.get(path.rpartition("/")[2], DEFAULT)
