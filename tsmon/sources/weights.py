"""Whether a directory holds a whole model. Only the ends of its files are read.

This module also runs on ssh servers, sent as text: it uses only the standard library of Python 3.8.
"""

from __future__ import annotations

import json
import os
import re
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

from tsmon.formats.checkpoint_files import (
    FSDP_INDEX,
    FSDP_SHARD,
    MODEL,
    OTHER_MODEL,
    PART_FOLDER,
    ZERO_3_STUB,
    ZERO_SHARD,
)
from tsmon.sources.calls import Calls

_END_BYTES = 4096
_MAX_INDEX_BYTES = 32 << 20  # also of a safetensors header; a large mixture of experts needs half of this
_POINTERS = (b"version https://git-lfs", b"/annex/objects/")
_TENSOR_END = re.compile(rb'"data_offsets"\s*:\s*\[\s*[0-9]+\s*,\s*([0-9]{1,20})')


class Weights(NamedTuple):
    whole: bool
    unproven_bytes: int = 0  # of files that do not say where they end, or how many of them there are
    file: str = ""  # the one whose change matters: the first that is not whole, or else the newest
    info: os.stat_result | None = None  # of that file, from before it was read


class _File(NamedTuple):
    whole: bool
    unproven_bytes: int = 0
    info: os.stat_result | None = None


def checkpoint_weights(calls: Calls, folder: str, names: Collection[str], folders: Iterable[str]) -> Weights:
    """DeepSpeed, FSDP and named adapters put their weights in `folders`, under many names."""
    own = model_weights(calls, folder, names) or _check(calls, folder, _matching(OTHER_MODEL, names))
    parts = [name for name in folders if PART_FOLDER.fullmatch(name)]
    others = [name for name in folders if not (own or name in parts or name.startswith("optimizer"))]
    inner = {name: _inner_weights(calls, os.path.join(folder, name)) for name in (*parts, *others)}
    found = [one for one in (own, *inner.values()) if one]
    whole = bool(own or any(map(inner.get, others))) and all(one.whole for one in found)
    unproven = sum(one.unproven_bytes for one in found)
    return (own or Weights(False))._replace(whole=whole, unproven_bytes=unproven)


def model_weights(calls: Calls, folder: str, names: Collection[str]) -> Weights | None:
    """Of the files that `from_pretrained` would load. None if there are none."""
    matches = [match for match in map(MODEL.fullmatch, names) if match]
    # The libraries prefer safetensors, and leave an old index behind when they save a single file.
    matches = [match for match in matches if ".safetensors" in match[0]] or matches
    if single := [match[0] for match in matches if not (match["shard"] or match["index"])]:
        return _check(calls, folder, single)
    if not (index := next((match[0] for match in matches if match["index"]), "")):
        return Weights(False) if matches else None
    try:
        shards = set(json.loads(calls.make(_read_index, os.path.join(folder, index)))["weight_map"].values())
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return (_check(calls, folder, [index]) or Weights(False))._replace(whole=False)
    return (shards.issubset(names) and _check(calls, folder, shards)) or Weights(False)


def _inner_weights(calls: Calls, folder: str) -> Weights | None:
    try:
        names = calls.make(os.listdir, folder)
    except OSError:
        return Weights(False)
    if ranks := _ranks(FSDP_SHARD, names):
        complete = FSDP_INDEX in names
        shards = _matching(FSDP_SHARD, names)
    elif ranks := _ranks(ZERO_3_STUB, names):
        complete = ranks == _ranks(ZERO_SHARD, names)
        shards = _matching(ZERO_SHARD, names)
    else:
        return model_weights(calls, folder, names) or _check(calls, folder, _matching(OTHER_MODEL, names))
    # There may be hundreds, so they are only measured. A rank with nothing to save writes an empty file.
    try:
        size = sum(calls.map(lambda name: calls.make(os.path.getsize, f"{folder}/{name}"), shards).values())
    except OSError:
        return Weights(False)
    return Weights(complete and max(ranks) + 1 == len(ranks) and size > 0, size)


def _matching(pattern: re.Pattern[str], names: Iterable[str]) -> list[str]:
    return list(filter(pattern.fullmatch, names))


def _ranks(pattern: re.Pattern[str], names: Iterable[str]) -> set[int]:
    return {int(match[1]) for match in map(pattern.fullmatch, names) if match}


def _check(calls: Calls, folder: str, names: Iterable[str]) -> Weights | None:
    files = calls.map(
        lambda path: calls.make(_file, path), sorted(os.path.join(folder, name) for name in names)
    )
    if not files:
        return None
    path = min(files, key=lambda path: (files[path].whole, -getattr(files[path].info, "st_mtime", 0)))
    return Weights(
        files[path].whole, sum(file.unproven_bytes for file in files.values()), path, files[path].info
    )


def _file(path: str) -> _File:
    try:
        info = os.stat(path)
    except OSError:
        return _File(False)
    if not stat.S_ISREG(info.st_mode) or not info.st_size:
        return _File(False, 0, info)
    whole = None
    if info.st_size <= _END_BYTES or info.st_blocks > 1:  # else it is on tape, and a read would fetch it all
        with suppress(OSError):  # safetensors files are often readable by their owner alone
            whole = _ends_whole(path, info.st_size)
    return _File(whole is not False, info.st_size if whole is None else 0, info)


def _ends_whole(path: str, size: int) -> bool | None:
    """None if the format does not tell."""
    with open(path, "rb", buffering=0, opener=_open) as file:
        head = file.read(_END_BYTES)
        if head.startswith(_POINTERS) or not any(head):  # a crash can leave a file of zeros
            return False
        if head.startswith(b"PK\3\4"):  # torch.save writes a zip archive, whose directory comes last
            return b"PK\5\6" in os.pread(file.fileno(), _END_BYTES, max(size - _END_BYTES, 0))
        data_start = 8 + int.from_bytes(head[:8], "little")  # of safetensors, after a header in JSON
        if head[8:9] != b"{" or data_start > _MAX_INDEX_BYTES:
            return None
        header = head[:data_start] + (file.read(data_start - len(head)) if data_start > len(head) else b"")
    return 0 < max(map(int, _TENSOR_END.findall(header)), default=0) <= size - data_start


def _read_index(path: str) -> bytes:
    with open(path, "rb", opener=_open) as file:
        return file.read(min(os.fstat(file.fileno()).st_size, _MAX_INDEX_BYTES))


def _open(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)  # a FIFO in the file's place would block for ever
