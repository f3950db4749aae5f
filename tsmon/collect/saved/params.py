"""A run's parameters as one flat table, with no secrets in it.

Training arguments keep their names. Settings of the model are `model.*`, those of a PEFT adapter
`adapter.*`, and a DeepSpeed configuration is `deepspeed.*`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice

from tsmon.formats.json_text import loads
from tsmon.formats.rows import BadFile
from tsmon.formats.secrets import HIDDEN, hide_credentials, is_secret_item, is_secret_name
from tsmon.model.params import Param

MAX_PARAMS = 2000  # of one file; ms-swift writes the most, about 350
MAX_TEXT = 500  # enough for any path; a chat template is cut
MAX_ITEMS = 64  # of a list
_MAX_DEPTH = 8
_MAX_SEARCHED = 4 * MAX_TEXT  # of a text; what is shown of it lies well inside what was searched
_MAX_VISITS = 20_000  # values looked at in one file, those in lists included

_TABLES = frozenset({"id2label", "label2id", "task_specific_params", "auto_map", "auto_mapping"})
_UNORDERED = ("target_modules", "exclude_modules", "modules_to_save", "target_parameters", "report_to")
# The Trainer's working state, and ms-swift's printed copies of objects whose fields it also lists.
_INTERNAL = (
    "_",
    "distributed_state.",
    "deepspeed_plugin",
    "hf_deepspeed_config.",
    "training_args",
    "model_info",
    "model_meta",
)
_DEEPSPEED = "hf_deepspeed_config.config."
_RENAMED = {
    "evaluation_strategy": "eval_strategy",
    "per_gpu_train_batch_size": "per_device_train_batch_size",
    "per_gpu_eval_batch_size": "per_device_eval_batch_size",
    "no_cuda": "use_cpu",
    "xpu_backend": "ddp_backend",
    "dispatch_batches": "accelerator_config.dispatch_batches",
    "split_batches": "accelerator_config.split_batches",
    "max_seq_length": "max_length",
    "_n_gpu": "n_gpu",
    "distributed_state.num_processes": "world_size",
    "global_world_size": "world_size",
    "model.torch_dtype": "model.dtype",
    "model.rope_theta": "model.rope_parameters.rope_theta",
    "model._name_or_path": "model.name_or_path",
}
# Processes that split one model or one sequence between them all see the same batch.
_SHARED_BATCH = (
    "tp_size",
    "sequence_parallel_size",
    "parallelism_config.tp_size",
    "parallelism_config.cp_size",
    "parallelism_config.sp_size",
)
# Later layers win.
_LAYERS = {
    "config.json": "model.",
    "adapter_config.json": "adapter.",
    "args.json": "",
    "training_args.bin": "",
    "trial_params": "",
}


def parse_params(file_name: str, data: bytes) -> dict[str, Param]:
    """The cleaned settings of training_args.bin or of a JSON file. Raises BadFile."""
    if file_name.endswith(".bin"):
        from tsmon.formats.training_args import parse_training_args  # zipfile is slow to import

        return clean(parse_training_args(data))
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


def combine(layers: Mapping[str, Mapping[str, Param]]) -> dict[str, Param]:
    """One table, sorted by name, from cleaned ones keyed by their file's name or "trial_params"."""
    params: dict[str, Param] = {}
    for layer, prefix in _LAYERS.items():
        params.update(_unified({prefix + key: value for key, value in layers.get(layer, {}).items()}))
    if (size := _effective_batch_size(params)) is not None:
        params["effective_batch_size"] = size
    return dict(sorted(params.items()))


def _unified(params: dict[str, Param]) -> dict[str, Param]:
    """The same settings under the same names, whichever version of the libraries saved them."""
    for old, new in _RENAMED.items():
        if old in params and params.get(new) is None:
            params[new] = params.pop(old)
        elif old in params and (not params[old] or params[old] == params[new]):
            del params[old]
    warmup = params.get("warmup_steps")
    if isinstance(warmup, float) and 0 < warmup < 1:  # how transformers 5 takes a ratio
        params.update(warmup_ratio=warmup, warmup_steps=0)
    return {
        key.replace(_DEEPSPEED, "deepspeed."): value
        for key, value in params.items()
        if key.startswith(_DEEPSPEED) or not key.startswith(_INTERNAL)
    }


def _effective_batch_size(params: Mapping[str, Param]) -> int | None:
    """Examples per optimizer step, over all devices."""

    def count(key: str) -> int:
        value = params.get(key)
        return value if type(value) is int and 0 < value < 2**20 else 0

    if params.get("auto_find_batch_size"):  # the size in the arguments is only the first try
        return None
    processes = count("world_size")
    # Before the world size was saved, a rank of -1 meant one process. Event files have no `n_gpu`.
    if not processes and "n_gpu" in params and params.get("local_rank") == -1:
        processes = count("tpu_num_cores") or 1
    replicas = processes // math.prod(count(key) or 1 for key in _SHARED_BATCH)
    if params.get("accelerator_config.split_batches"):
        replicas = 1
    batch = count("per_gpu_train_batch_size") or count("per_device_train_batch_size")
    size = batch * (count("n_gpu") or 1) * replicas * count("gradient_accumulation_steps")
    return size if 0 < size < 2**63 else None
