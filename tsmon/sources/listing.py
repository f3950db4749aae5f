"""What one directory holds of a run, found with as few calls as will do.

This module also runs on ssh servers, sent as text: it uses only the standard library of Python 3.8.
"""

from __future__ import annotations

import errno
import os
import re
import stat
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from tsmon.formats.checkpoint_files import MODEL
from tsmon.formats.log_formats import format_by_name, has_ambiguous_log_name
from tsmon.sources.calls import Calls
from tsmon.sources.weights import Weights, checkpoint_weights, model_weights

MAX_SIDE_FILE_BYTES = 8 << 20  # a config with every label of a large classifier

_NAMES_A_CALL = 32  # a long listing takes many round trips, and is not hung while names arrive
_NEIGHBOUR_NAMES = 20_000  # read of a run's parent, which may be a home directory
_NEIGHBOUR_STATS = 256
_CHECKPOINT = re.compile(r"(tmp-)?checkpoint-([0-9]+|best|last|latest|final)|(last|best)-checkpoint")
_RAY_CHECKPOINT = re.compile(r"(?s)(.*)/checkpoint_[0-9]{6}/checkpoint")
_SKIPPED = {"node_modules", "__pycache__", "site-packages"}
_WAY_TO_WANDB_LOG = re.compile(r"(?s).*/wandb/(offline-)?run-[^/]+(/files(/output\.log)?)?")
SCORE_FILES = ("eval_results.json", "test_results.json", "predict_results.json")
_ROLES = {
    "trainer_state.json": "state",
    "training_args.bin": "params",
    "args.json": "params",
    "adapter_config.json": "params",
    "config.json": "params",
    "train_results.json": "results",
    **dict.fromkeys(SCORE_FILES, "results"),
    "checkpoint-is-incomplete.txt": "incomplete",
}


class FileStat(NamedTuple):
    """A file as `stat` saw it; or, with a `problem`, a file or directory that cannot be used."""

    size: int
    mtime: float
    ctime: float  # moves when a copy keeps the mtime, or permissions change
    inode: int
    problem: str = ""
    weightless: bool = False  # a state file or a model's file whose directory holds no whole model
    unproven_bytes: int = 0  # as in `Weights`, for a state file


class Listing(NamedTuple):
    children: dict[str, bool]  # the directories to search, and whether each is a symbolic link
    files: dict[str, FileStat]
    of_run: bool  # it has a state file, a training's log or a checkpoint
    passed_over: bool  # it has logs that were not asked for


def role(name: str) -> str:
    """What a file of this name is to a run; empty if nothing."""
    if log_format := format_by_name(name):
        return "log" if log_format.training_only else "maybe_log"
    return "weights" if MODEL.fullmatch(name) else _ROLES.get(name, "")


def is_checkpoint(name: str) -> bool:
    return _CHECKPOINT.fullmatch(name) is not None


def checkpoint_owner(folder: str) -> str | None:
    """The directory of which this folder is a checkpoint, if it is one."""
    if ray := _RAY_CHECKPOINT.fullmatch(folder):
        return ray[1]
    parent, name = os.path.split(folder)
    return parent if is_checkpoint(name) else None


def is_gone(error: OSError) -> bool:
    return error.errno in (errno.ENOENT, errno.ENOTDIR)


def try_stat(calls: Calls, path: str) -> os.stat_result | OSError:
    try:
        return calls.make(os.stat, path)
    except OSError as error:
        return error


def file_stat(info: os.stat_result | OSError) -> FileStat | None:
    """None for a file that is gone."""
    if isinstance(info, OSError):
        return None if is_gone(info) else FileStat(0, 0.0, 0.0, 0, info.strerror or str(info))
    problem = "" if stat.S_ISREG(info.st_mode) else "not a regular file"
    return FileStat(info.st_size, info.st_mtime, info.st_ctime, info.st_ino, problem)


def list_folder(calls: Calls, path: str, in_wandb: bool, loose_logs: bool, settled: bool) -> Listing:
    """Raises OSError.

    `loose_logs`: console logs are wanted even with no run here. `settled`: nothing was seen to change here.
    """
    searched = _items(calls, path)
    items = [item for item in searched if not in_wandb or _WAY_TO_WANDB_LOG.fullmatch(item.path)]
    children = {item.path: item.is_symlink() for item in items if searched[item]}
    roles = {item.path: its for item in items if item.path not in children and (its := role(item.name))}
    roles = {file: its for file, its in roles.items() if its != "weights"}
    of_run = not {"state", "log"}.isdisjoint(roles.values()) or any(
        is_checkpoint(os.path.basename(child)) for child in children
    )
    state, names = os.path.join(path, "trainer_state.json"), {item.name for item in items}
    in_checkpoint = state in roles and checkpoint_owner(path) is not None
    # A run that saves no checkpoints is known by its logs, and has only its final model here.
    has_model = not in_checkpoint and (of_run or "training_args.bin" in names)
    model = _watched(model_weights(calls, path, names)) if has_model else {}
    if not of_run:
        roles = {file: its for file, its in roles.items() if its == "maybe_log"}
        if not loose_logs:
            return Listing(children, model, False, bool(roles))
    # Every checkpoint has its parameters and only one's are read, so they are dated by their state file.
    assumed = set()
    if settled and in_checkpoint:
        assumed = {item.path for item in items if roles.get(item.path) == "params" and _is_plain_file(item)}
    found = calls.map(lambda file: file_stat(try_stat(calls, file)), roles.keys() - assumed)
    files = {file: entry for file, entry in found.items() if entry}
    if saved := files.get(state):
        files.update(dict.fromkeys(assumed, FileStat(MAX_SIDE_FILE_BYTES, saved.mtime, saved.ctime, 0)))
        if in_checkpoint:
            weights = checkpoint_weights(calls, path, names, list(map(os.path.basename, children)))
            files[state] = saved._replace(weightless=not weights.whole, unproven_bytes=weights.unproven_bytes)
            model = {} if weights.whole else _watched(weights)
    return Listing(children, {**files, **model}, of_run, False)


def _watched(weights: Weights | None) -> dict[str, FileStat]:
    """One file stands for a model. Weights are written in place, so their directory shows no change."""
    if not weights or not weights.info or not role(os.path.basename(weights.file)):
        return {}
    entry = file_stat(weights.info)
    return {weights.file: entry._replace(weightless=not weights.whole)} if entry and not entry.problem else {}


def console_logs_in(calls: Calls, path: str) -> dict[str, FileStat]:
    """The readable ones, at a bounded cost: of very many, those with no job number or the highest."""
    names: list[str] = []
    with suppress(OSError), calls.make(os.scandir, path) as listing:
        for _ in range(_NEIGHBOUR_NAMES // _NAMES_A_CALL):
            some = calls.make(lambda: [item.name for item in islice(listing, _NAMES_A_CALL)])
            names += filter(has_ambiguous_log_name, some)
            if len(some) < _NAMES_A_CALL:
                break
    names.sort(key=lambda name: [-int(number) for number in re.findall("[0-9]+", name)])
    files = [os.path.join(path, name) for name in names[:_NEIGHBOUR_STATS]]
    found = calls.map(lambda file: file_stat(try_stat(calls, file)), files)
    return {file: entry for file, entry in found.items() if entry and entry.size and not entry.problem}


def _items(calls: Calls, path: str) -> dict[os.DirEntry[str], bool]:
    """Each name, and whether it is a directory to search."""
    items: dict[os.DirEntry[str], bool] = {}
    with calls.make(os.scandir, path) as listing:
        while True:
            some = calls.make(lambda: {item: is_searched(item) for item in islice(listing, _NAMES_A_CALL)})
            items.update(some)
            if len(some) < _NAMES_A_CALL:
                return items


def _is_plain_file(item: os.DirEntry[str]) -> bool:
    return item.is_file(follow_symlinks=False)


def is_searched(item: os.DirEntry[str]) -> bool:
    try:
        return item.is_dir() and not item.name.startswith(".") and item.name not in _SKIPPED
    except OSError:  # a link that loops, or leads where we may not look
        return False
