"""A run's parameters as one flat table, with no secrets in it.

Training arguments keep their names. Settings of the model are `model.*`, those of a PEFT adapter
`adapter.*`, and a DeepSpeed configuration is `deepspeed.*`.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Mapping
from functools import lru_cache
from itertools import islice

from tsmon.formats.json_text import loads
from tsmon.formats.rows import BadFile, LogFacts
from tsmon.formats.secrets import HIDDEN, hide_credentials, is_secret_item, is_secret_name
from tsmon.frameworks.table import DEFAULT
from tsmon.model.framework import Framework, Plan
from tsmon.model.params import Param

ParamLayers = Mapping[str, Mapping[str, Param]]  # cleaned settings, by the name of their file or TRIAL
TRIAL = "trial"  # what a hyperparameter search chose, or what a recording has

MAX_PARAMS = 2000  # of one file; ms-swift writes the most, about 350
MAX_TEXT = 500  # enough for any path; a chat template is cut
MAX_ITEMS = 64  # of a list
_MAX_DEPTH = 8
_MAX_SEARCHED = 4 * MAX_TEXT  # of a text; what is shown of it lies well inside what was searched
_MAX_VISITS = 20_000  # values looked at in one file, those in lists included

_TABLES = frozenset({"id2label", "label2id", "task_specific_params", "auto_map", "auto_mapping"})
_UNORDERED = ("target_modules", "exclude_modules", "modules_to_save", "target_parameters", "report_to")


def parse_params(file_name: str, data: bytes) -> dict[str, Param]:
    """The cleaned settings of training_args.bin or of a JSON or YAML file. Raises BadFile."""
    if file_name.endswith(".bin"):
        from tsmon.formats.training_args import parse_training_args  # zipfile is slow to import

        return clean(parse_training_args(data))
    if file_name.endswith((".yaml", ".yml")):
        from tsmon.formats.yaml_text import load_yaml

        return clean(load_yaml(data))
    values = loads(data)
    if not isinstance(values, dict):
        raise BadFile("JSON, but not a table of settings")
    return clean(values)


def clean(values: Mapping[str, object]) -> dict[str, Param]:
    """Flat, bounded and fit for strict JSON, without secrets or look-up tables."""
    return dict(islice(_Cleaner().entries(values, "", 0), MAX_PARAMS))


class _Cleaner:
    def __init__(self) -> None:
        self._visits = 0

    def entries(self, values: Mapping[str, object], prefix: str, depth: int) -> Iterator[tuple[str, Param]]:
        # Plain settings go first, so that no large nested one can crowd them out.
        nested: list[tuple[str, Mapping[str, object]]] = []
        for key, value in values.items():
            if not self._visit():
                break
            if key in _TABLES or (is_secret_name(key[-MAX_TEXT:]) and not isinstance(value, bool)):
                continue
            name = prefix + _text(key)
            if isinstance(value, Mapping):
                nested.append((name, value))
            elif isinstance(value, list) and value and isinstance(value[0], Mapping):
                nested.append((name, {str(index): item for index, item in enumerate(value[:MAX_ITEMS])}))
            else:
                yield name, self._value(_in_order(value) if key in _UNORDERED else value, depth)
        if depth < _MAX_DEPTH:
            for name, inner in nested:
                yield from self.entries(inner, f"{name}.", depth + 1)

    def _value(self, value: object, depth: int) -> Param:
        if value is None:
            return None
        if isinstance(value, str):
            return _text(value)
        if isinstance(value, int):
            if -(2**63) <= value < 2**64:  # all that orjson writes
                return value
            return str(value) if value.bit_length() < MAX_TEXT else "…"
        if isinstance(value, float):
            if math.isfinite(value):
                return value
            return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
        if isinstance(value, (list, tuple)) and depth < _MAX_DEPTH:
            items: list[Param] = []
            for index, item in enumerate(value):
                if index == MAX_ITEMS or not self._visit():
                    return [*items, f"… {len(value) - index} more"]
                items.append(HIDDEN if is_secret_item(value, index) else self._value(item, depth + 1))
            return items
        return "…"

    def _visit(self) -> bool:
        self._visits += 1
        return self._visits <= _MAX_VISITS


def _in_order(value: object) -> object:
    """PEFT saves a set as a list, in an order that changes from one process to the next."""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return sorted(value)
    return value


def _text(text: str) -> str:
    return _safe_text(text[:_MAX_SEARCHED])


@lru_cache(maxsize=4096)  # most names and values recur in every run
def _safe_text(text: str) -> str:
    safe = hide_credentials(text).encode(errors="replace").decode()
    if len(text) == _MAX_SEARCHED:  # the cut may have left half a credential, which no pattern knows
        safe = safe[:-MAX_TEXT]
    elif len(safe) <= MAX_TEXT:
        return safe
    return safe[: MAX_TEXT - 1] + "…"


def logged_params(facts: LogFacts, known: Container[str]) -> dict[str, dict[str, Param]]:
    """The settings that a log has printed, by the file that would hold the same, unless that is `known`."""
    files = DEFAULT.files
    logged = {files.arguments[0]: facts.arguments, next(iter(files.model_configs)): facts.model_config}
    return {name: clean(found) for name, found in logged.items() if found and name not in known}


def plan_of(layers: ParamLayers, framework: Framework = DEFAULT) -> Plan:
    """From a run's or a log's arguments alone, for where `combine` would take too long."""
    return framework.plan(next(filter(None, map(layers.get, framework.files.arguments)), {}))


def combine(framework: Framework, layers: ParamLayers) -> dict[str, Param]:
    """One table, sorted by name."""
    files = framework.files
    params: dict[str, Param] = {}
    # Later ones win.
    for layer, prefix in (
        *files.model_configs.items(),
        *((name, "") for name in (*files.arguments[::-1], TRIAL)),
    ):
        params |= _unified(framework, {prefix + key: value for key, value in layers.get(layer, {}).items()})
    if framework.derive_params:
        params.update(framework.derive_params(params))
    return dict(sorted(params.items()))


def _unified(framework: Framework, params: dict[str, Param]) -> dict[str, Param]:
    """The same settings under the same names, whichever version of the libraries saved them."""
    for old, new in framework.params.renamed.items():
        if old in params and params.get(new) is None:
            params[new] = params.pop(old)
        elif old in params and (not params[old] or params[old] == params[new]):
            del params[old]
    if framework.rewrite_params:
        params = framework.rewrite_params(params)
    internal = framework.params.internal
    return {key: value for key, value in params.items() if not key.startswith(internal)}
