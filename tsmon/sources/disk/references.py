"""Finds the links, scripts and configurations in and around some directories that lead to checkpoints."""

from __future__ import annotations

import json
import os
import re
import stat
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import PurePath
from typing import NamedTuple

from tsmon.formats.checkpoint_files import ADAPTER_CONFIG, file_kind
from tsmon.frameworks.files import NUMBERED_CHECKPOINT, STATE_FILES, is_checkpoint, role
from tsmon.frameworks.table import FILE_NAMES
from tsmon.sources.disk.store import DiskStore
from tsmon.sources.listing import is_searched

_LEVELS_UP = 3  # from `project/runs/sweep/a` to the project
_LEVELS_DOWN = 4  # from there to `deploy/models/v1/1`
# A file server is shared, so at each level up only this many directories and scripts are opened, the nearest
# first. The same limit holds for JSON files. What lies beyond is not searched, and nothing says so.
_MAX_OPENED = 3000
_MAX_NAMES = 2000  # of one such directory; more is a data set
_MAX_JSON_FILES = 200  # in one directory; more is a data set
_TEXT_BYTES = 64 << 10
_NOTEBOOK_BYTES = 4 << 20  # its cells lie between its pictures
_LONGEST_TEXT = 512
_MAY_NAME_A_MODEL = re.compile(
    r"(?s).*\.(py|ipynb|ya?ml|toml|env|sh|sbatch|slurm|service)|(Model|Docker|Make)file"
)
_WORD = re.compile(r"""[^\s"'`=:,;()\[\]{}\0]+""")
_JSON_KEY = re.compile(r'"[^"]*"\s*:')  # a path as a key is a record about it, as in a list of checksums
_CHECKPOINT_PATH = re.compile(f"(?s).*{NUMBERED_CHECKPOINT.pattern}")
# A checkpoint whose step is filled in, as by `$STEP`, `{step}`, `%d` or `" + str(step)`, with the directory
# or variable before it. With `global_step`, it is the one that a training script is saving.
_PREFIXES = "|".join(map(re.escape, FILE_NAMES["checkpoints"]))
_ANY_STEP = re.compile(
    rf"""(\$?[\w.=-]{{1,200}})(\W{{1,5}})(?:f["'])?(?:{_PREFIXES})"""
    r"""(?:[$%{]|["'] *\+)(?![\w.{( ]{0,40}global_step)"""
)
# JSON in a checkpoint was saved with it, and tsmon's own notes are judged by what they say.
_NO_SETTINGS = re.compile(f"{NUMBERED_CHECKPOINT.pattern}|/tsmon/notes$")


class Reference(NamedTuple):
    source: str  # the link or the file
    inode: int  # of what it leads to
    text: str = ""  # the path that a file names, if that leads nowhere


def find_references(paths: Sequence[str]) -> list[Reference]:
    """Everywhere below the paths, and in a bounded part of the project around them. Links are not entered."""
    search = _ProjectWalk()
    inside = list(paths)
    while inside:
        inside += search.enter(inside.pop(), None)
    for level in range(_LEVELS_UP):
        limit = len(search.seen) + _MAX_OPENED
        above = {os.path.dirname(path): path for path in paths}
        # A directory that users share is no project, but a link to a run may still lie beside the run.
        depths = {path: _LEVELS_DOWN if _is_own(path, child) else 0 for path, child in above.items()}
        paths = [path for path, depth in depths.items() if depth]
        waiting = deque((path, depth) for path, depth in depths.items() if depth or not level)
        while waiting and len(search.seen) < limit:
            path, depth = waiting.popleft()
            waiting += ((folder, depth - 1) for folder in search.enter(path, _MAX_NAMES) if depth)
    found = search.links
    for file in search.scripts + search.json_files[:_MAX_OPENED]:
        with suppress(OSError):
            found += _named_in(file, search.checkpoints)
    return found


def _is_own(path: str, child: str) -> bool:
    try:
        info = os.stat(path)
        is_shared = path == "/" or info.st_mode & stat.S_ISVTX
        return not is_shared and info.st_uid in (os.getuid(), os.stat(child).st_uid)
    except OSError:
        return False


class _ProjectWalk:
    def __init__(self) -> None:
        self.seen: set[str] = set()
        self.links: list[Reference] = []
        self.scripts: list[str] = []  # and configurations
        self.json_files: list[str] = []
        self.checkpoints: defaultdict[str, list[str]] = defaultdict(list)  # by the name of their run

    def enter(self, folder: str, most: int | None) -> list[str]:
        """Takes note of a directory's first `most` names, and returns the directories among them."""
        if folder in self.seen:
            return []
        self.seen.add(folder)
        folders, json_names = [], []
        with suppress(OSError), os.scandir(folder) as listing:
            for item in islice(listing, most):
                with suppress(OSError):
                    if item.is_symlink():
                        self.links.append(Reference(item.path, item.stat().st_ino))
                    elif item.is_dir() and is_searched(item.name):
                        folders.append(item.path)
                    is_script = item.name == ADAPTER_CONFIG or _MAY_NAME_A_MODEL.fullmatch(item.name)
                    if is_script and item.is_file():
                        self.seen.add(item.path)
                        self.scripts.append(item.path)
                    elif item.name.endswith(".json") and item.is_file():
                        json_names.append(item.name)
        checkpoints = [path for path in folders if is_checkpoint(os.path.basename(path))]
        self.checkpoints[os.path.basename(folder)] += checkpoints
        # What a trainer saves names its checkpoints, but does not need them.
        if checkpoints or not set(json_names).isdisjoint(STATE_FILES):
            json_names = [name for name in json_names if not role(name) and file_kind(name) != "setup"]
        if len(json_names) <= _MAX_JSON_FILES and not _NO_SETTINGS.search(folder):
            self.json_files += (os.path.join(folder, name) for name in sorted(json_names))
        return sorted(folders)


def _named_in(file: str, checkpoints: Mapping[str, list[str]]) -> Iterator[Reference]:
    """A relative path starts from where a command was run, which is likely a directory above the file."""
    text, is_adapter = _text_of(file), os.path.basename(file) == ADAPTER_CONFIG
    words = {text} if is_adapter else set(_WORD.findall(text))
    paths = {word: match[0] for word in words if (match := _CHECKPOINT_PATH.match(word))}
    loose = set()  # names of checkpoints whose directory is filled in, as in `join(RUN, "checkpoint-200")`
    for named in set(paths.values()):
        places = (
            os.path.join(folder, os.path.expanduser(named)) for folder in map(str, PurePath(file).parents)
        )
        if target := next(filter(os.path.isdir, places), None):
            yield Reference(file, os.stat(target).st_ino)
        elif file.endswith((".py", ".json")) and not is_adapter and is_checkpoint(named.lstrip("/")):
            loose.add(named.lstrip("/"))
        elif not file.endswith(".py"):  # libraries are full of such paths as examples
            yield Reference(file, 0, named[-_LONGEST_TEXT:])
    for run in {name for word in words - paths.keys() for name in word.split("/")} if loose else ():
        needed = [path for path in checkpoints.get(run, ()) if os.path.basename(path) in loose]
        yield from (Reference(file, os.stat(path).st_ino) for path in needed)
    for run in _runs_with_any_step(text):
        yield from (Reference(file, os.stat(path).st_ino) for path in checkpoints.get(run, ()))


def _runs_with_any_step(text: str) -> set[str]:
    """The directories before such checkpoints. For a variable, those are the paths that it is set to."""
    runs = set()
    for name, after in set(_ANY_STEP.findall(text)) if re.search(_PREFIXES, text) else ():
        if after[0] in "/\"'" and not name.startswith("$"):
            runs.add(name)
        else:
            values = re.findall(rf"\b{re.escape(name.lstrip('$'))} *=(.*)", text)
            runs.update(os.path.basename(word.rstrip("/")) for one in values for word in _WORD.findall(one))
    return runs


def _text_of(file: str) -> str:
    """Of an adapter's configuration only its base model, and of a notebook not what it printed."""
    is_notebook = file.endswith(".ipynb")
    with DiskStore().open(file) as read:
        text = os.fsdecode(read(0, _NOTEBOOK_BYTES if is_notebook else _TEXT_BYTES))
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        if os.path.basename(file) == ADAPTER_CONFIG:
            return str(json.loads(text)["base_model_name_or_path"]).replace("\0", "")
        if is_notebook:
            return "\n".join("".join(cell["source"]) for cell in json.loads(text)["cells"])
    return _JSON_KEY.sub("", text) if file.endswith(".json") else text
