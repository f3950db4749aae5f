"""Finds the links, scripts and configurations in and around some directories that lead to checkpoints."""

from __future__ import annotations

import json
import os
import re
import stat
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import PurePath
from typing import NamedTuple

from tsmon.formats.checkpoint_files import ADAPTER_CONFIG
from tsmon.frameworks.files import NUMBERED_CHECKPOINT
from tsmon.sources.disk.store import DiskStore
from tsmon.sources.listing import is_searched

_LEVELS_UP = 3  # from `project/runs/sweep/a` to the project
_LEVELS_DOWN = 4  # from there to `deploy/models/v1/1`
_MAX_OPENED = 3000  # directories and files at each level up, the nearest first: a file server is shared
_MAX_NAMES = 2000  # of one such directory; more is a data set
_TEXT_BYTES = 64 << 10
_LONGEST_TEXT = 512
_MAY_NAME_A_MODEL = re.compile(r"(?s).*\.(py|ya?ml|toml|env|sh|sbatch|slurm|service)|(Model|Docker|Make)file")
_WORD = re.compile(r"""[^\s"'`=:,;()\[\]{}\0]+""")
_CHECKPOINT_PATH = re.compile(f"(?s).*{NUMBERED_CHECKPOINT.pattern}")


class Reference(NamedTuple):
    source: str  # the link or the file
    inode: int  # of what it leads to
    text: str = ""  # the path that a file names, if that leads nowhere


def find_references(paths: Sequence[str]) -> list[Reference]:
    """Everywhere below the paths, and in a bounded part of the project around them. Links are not entered."""
    found: list[Reference] = []
    seen: set[str] = set()
    inside = list(paths)
    while inside:
        if (path := inside.pop()) not in seen:
            inside += _search(path, None, seen, found)
    for level in range(_LEVELS_UP):
        limit = len(seen) + _MAX_OPENED
        above = {os.path.dirname(path): path for path in paths}
        # A directory that users share is no project, but a link to a run may still lie beside the run.
        depths = {path: _LEVELS_DOWN if _is_own(path, child) else 0 for path, child in above.items()}
        paths = [path for path, depth in depths.items() if depth]
        waiting = deque((path, depth) for path, depth in depths.items() if depth or not level)
        while waiting and len(seen) < limit:
            path, depth = waiting.popleft()
            if path not in seen:
                folders = _search(path, _MAX_NAMES, seen, found)
                waiting += ((folder, depth - 1) for folder in folders if depth)
    return found


def _is_own(path: str, child: str) -> bool:
    try:
        info = os.stat(path)
        is_shared = path == "/" or info.st_mode & stat.S_ISVTX
        return not is_shared and info.st_uid in (os.getuid(), os.stat(child).st_uid)
    except OSError:
        return False


def _search(folder: str, most: int | None, seen: set[str], found: list[Reference]) -> list[str]:
    """Adds to `seen` and `found`, and returns the directories in this one."""
    seen.add(folder)
    folders = []
    with suppress(OSError), os.scandir(folder) as listing:
        for item in islice(listing, most):
            with suppress(OSError):
                if item.is_symlink():
                    found.append(Reference(item.path, item.stat().st_ino))
                elif item.is_dir() and is_searched(item.name):
                    folders.append(item.path)
                if (item.name == ADAPTER_CONFIG or _MAY_NAME_A_MODEL.fullmatch(item.name)) and item.is_file():
                    seen.add(item.path)
                    found += _named_in(item.path)
    return sorted(folders)


def _named_in(file: str) -> Iterator[Reference]:
    """A relative path starts from where a command was run, which is likely a directory above the file."""
    with DiskStore().open(file) as read:
        text = os.fsdecode(read(0, _TEXT_BYTES))
    if is_adapter := os.path.basename(file) == ADAPTER_CONFIG:
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            text = str(json.loads(text)["base_model_name_or_path"]).replace("\0", "")
    words = [text] if is_adapter else _WORD.findall(text)
    for named in {match[0] for match in map(_CHECKPOINT_PATH.match, words) if match}:
        places = (
            os.path.join(folder, os.path.expanduser(named)) for folder in map(str, PurePath(file).parents)
        )
        if target := next(filter(os.path.isdir, places), None):
            yield Reference(file, os.stat(target).st_ino)
        elif not file.endswith(".py"):  # libraries are full of such paths as examples
            yield Reference(file, 0, named[-_LONGEST_TEXT:])
