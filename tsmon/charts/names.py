"""Shortening names so that they can still be recognised and told apart.

A name is a path. First, the folders and the extension that all names share are dropped. Each name then keeps
its last part that is not generic, and the parts that tell it from names with the same end. Other parts are
added back, whole, as room allows. A part that is still too long loses the words that it shares with the
other names in its folder, and then its end.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate, chain, pairwise

from tsmon.charts.palette import glyphs
from tsmon.frameworks.table import DEFAULT
from tsmon.text import cells_of, printable, shared_length, start_of

# A number stays whole with its exponent, so that `1e-3` and `1e-4` do not become `3` and `4`.
_WORD = re.compile(r"[^-_ ,=:]+(?:(?<=[0-9]e)-[0-9][^-_ ,=:]*)*[-_ ,=:]*|[-_ ,=:]+")
_JOINTS = "-_ ,=:"
# Folders that every project has.
_GENERIC = frozenset(
    {"out", "output", "outputs", "trainer_output", "tmp_trainer", "result", "results"}
    | {"checkpoint", "checkpoints", "ckpt", "ckpts", "model", "models", "saves", "saved", "full", "lora"}
    | {"run", "runs", "log", "logs", "experiments", "src", "..", "."}
    | {name for name in DEFAULT.params.bookkeeping if name.endswith("_dir")}  # named after their parameter
)
_VAGUE = _GENERIC | {"final", "best", "last", "weights", "baseline"}  # such a name needs its project's folder
_FIRST_WORD = re.compile("[a-z]*")
_NUMBER = re.compile("[0-9]+")
_EXTENSIONS = (".log", ".out", ".err", ".txt", ".jsonl", ".json")
_SHORTEST_PART = 8  # cells of a cut folder that are worth showing
_PROJECT_SHARE = 4  # a folder that holds over a quarter of all names is too broad to be one project
_COMMON = 3  # a word that is in over a third of a folder's names does little to tell them apart


def shorten(names: Sequence[str], width: int, ascii: bool = False) -> list[str]:
    """The names, printable and at most `width` cells each."""
    names = [printable(name) for name in names]
    if ascii:
        names = [name.encode("ascii", "backslashreplace").decode() for name in names]
    if all(cells_of(name) <= width for name in names):
        return names
    if width < 1:
        return [""] * len(names)
    names, ellipsis = _without_shared(names, width), glyphs(ascii).ellipsis
    paths = {name: _abbreviated(name, width).split("/") for name in names}
    tree = _Tree(list(paths.values()), width, ellipsis)
    short = {
        name: name if cells_of(name) <= width else tree.shortened(path, needed)
        for (name, path), needed in zip(paths.items(), _needed_parts(list(paths.values())), strict=True)
    }
    clashes = defaultdict(list)
    for name, text in short.items():
        clashes[text].append(name)
    for alike in clashes.values():
        if len(alike) > 1:
            ends = _with_ends(short[alike[0]], alike, width, ellipsis)
            short.update(
                ends
                if ends and clashes.keys().isdisjoint(ends.values())
                else _from_difference(alike, width, ellipsis)
            )
    return [short[name] for name in names]


def _without_shared(names: list[str], width: int) -> list[str]:
    """Drop a shared extension, and as many shared leading folders as it takes to fit."""
    first, last = min(names), max(names)
    if first == last:
        return names
    for extension in _EXTENSIONS:
        if all(name.endswith(extension) and name[: -len(extension)].strip("/") for name in names):
            names = [name.removesuffix(extension) for name in names]
            break
    shared = first[: min(shared_length([first, last]), min(map(len, names)) - 1)]
    over, start = max(map(cells_of, names)) - width, 0
    while cells_of(shared[:start]) < over and (slash := shared.find("/", start + 1)) > 0:
        start = slash + 1
    return [name[start:] for name in names]


def _abbreviated(name: str, width: int) -> str:
    # NUL, which is in no printable name, stands for the slash until the name has been split.
    return name if cells_of(name) <= width else name.replace("_per_second", "\0s")


def _needed_parts(paths: Sequence[list[str]]) -> list[set[int]]:
    """For each path, the places of its last part that is not generic, and of those that make it unique."""
    telling = [
        [place for place, part in enumerate(path) if part not in _GENERIC] or [len(path) - 1]
        for path in paths
    ]
    needed = [{places[-1]} for places in telling]
    groups = [(list(range(len(paths))), 1)]
    while groups:
        group, back = groups.pop()
        by_part = defaultdict(list)
        for number in group:
            if back <= len(telling[number]):
                part = paths[number][telling[number][-back]]
                # Numbers count as equal, so that `a/run-13` keeps its folder even if there is no `b/run-13`.
                by_part[_NUMBER.sub("0", part) if back == 1 else part].append(number)
        for alike in by_part.values():
            if len(alike) < len(group):
                for number in alike:
                    needed[number].add(telling[number][-back])
            if len(alike) > 1:
                groups.append((alike, back + 1))
    return needed


def _is_vague(part: str) -> bool:
    return _FIRST_WORD.findall(part.lower())[0] in _VAGUE


class _Tree:
    """The names as folders. What is worked out for a folder serves all names in it."""

    def __init__(self, paths: Sequence[list[str]], width: int, ellipsis: str) -> None:
        self._width, self._ellipsis = width, ellipsis
        self._children: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)  # with the names in each
        by_folder = defaultdict(list)
        for path in paths:
            by_folder[tuple(path[:-1])].append(path[-1])
        for folder, leaves in by_folder.items():
            self._children[folder].update(leaves)
            for place, part in enumerate(folder):
                self._children[folder[:place]][part] += len(leaves)
        self._most_in_project = max(len(paths) // _PROJECT_SHARE, 1)
        self._words: dict[tuple[str, ...], _Siblings] = {}
        self._extras: dict[tuple[str, ...], list[int]] = {}

    def shortened(self, path: list[str], needed: set[int]) -> str:
        kept = {place: path[place] for place in needed}
        if len(kept) == 1 and _is_vague(*kept.values()) and (project := self._project(path[:-1])) is not None:
            kept[project] = path[project]
        spare = self._width - cells_of(self._joined(kept, len(path)))
        if spare < 0:
            kept = self._squeezed(path, kept, spare)
        elif spare > 1:
            self._add_parts(path, kept)
        return _cut_end(self._joined(kept, len(path)).replace("\0", "/"), self._width, self._ellipsis)

    def _joined(self, kept: dict[int, str], length: int) -> str:
        ellipsis, text, before = self._ellipsis, "", -1
        for place in sorted(kept):
            part = kept[place]
            if place > before + 1 and not text.endswith(ellipsis) and (text or part[:1] != ellipsis):
                text += ellipsis
            text += part if before < 0 else f"/{part}"
            before = place
        return text + ellipsis if before < length - 1 and not text.endswith(ellipsis) else text

    def _add_parts(self, path: list[str], kept: dict[int, str]) -> None:
        """Add more of the path to `kept`, in whole parts. Only the most useful one may be cut to fit."""
        folder = tuple(path[:-1])
        if folder not in self._extras:
            self._extras[folder] = self._by_worth(folder)
        for turn, place in enumerate([*self._extras[folder], len(folder)]):
            if place in kept:
                continue
            kept[place] = path[place]
            if (over := cells_of(self._joined(kept, len(path))) - self._width) <= 0:
                continue
            # A cut part's ellipsis also stands for the folders left out after it, which saves a cell.
            room = cells_of(path[place]) - max(over - (place + 1 not in kept), 1)
            if not turn and room >= _SHORTEST_PART:
                kept[place] = _cut_end(path[place], room, self._ellipsis)
            else:
                del kept[place]
            return

    def _by_worth(self, folder: tuple[str, ...]) -> list[int]:
        """The project's folder, then the others from the nearest, with the generic ones last."""
        places = sorted(range(len(folder)), key=lambda place: (folder[place] in _GENERIC, -place))
        project = self._project(folder)
        if project is None:
            return places
        return [project, *sorted((p for p in places if p != project), key=lambda place: place < project)]

    def _project(self, folder: Sequence[str]) -> int | None:
        small = (
            place
            for place, part in enumerate(folder)
            if part not in _GENERIC and self._children[tuple(folder[:place])][part] <= self._most_in_project
        )
        return next(small, None)

    def _squeezed(self, path: list[str], kept: dict[int, str], spare: int) -> dict[int, str]:
        """Cut the kept parts to fit. The last stays whole if it is short; the others share what is left."""
        sizes = {place: cells_of(part) for place, part in kept.items()}
        room = sum(sizes.values()) + spare
        squeezed = {}
        last = max(sizes)
        for done, place in enumerate(sorted(sizes, key=lambda place: (place != last, sizes[place]))):
            share = max(room // (len(sizes) - done), 1)
            share = sizes[place] if place == last and sizes[place] * 3 <= room * 2 else share
            folder = tuple(path[:place])
            if sizes[place] > share and folder not in self._words:
                self._words[folder] = _Siblings(list(self._children[folder]), self._ellipsis)
            part = kept[place]
            if sizes[place] > share and place < len(path) - 1 and place + 1 not in kept:
                share += 1  # its ellipsis also stands for the folders left out after it
                room += 1
            # One ellipsis can stand for both the folders before it and its first words.
            marked = place > 0 and place == min(sizes)
            squeezed[place] = part if sizes[place] <= share else self._words[folder].cut(part, share, marked)
            room -= cells_of(squeezed[place]) - (marked and squeezed[place][:1] == self._ellipsis)
        return squeezed


class _Siblings:
    """The names in one folder, by their words."""

    def __init__(self, parts: Sequence[str], ellipsis: str) -> None:
        self._ellipsis = ellipsis
        self._words = {part: _WORD.findall(part) for part in parts}
        uses = Counter(chain.from_iterable(map(set, self._words.values())))
        self._common = {word: n for word, n in uses.items() if n > 1 and n * _COMMON > len(parts)}

    def cut(self, part: str, width: int, marked: bool) -> str:
        """Leave out words until it fits: those in most names first, and of those the earliest."""
        words, ellipsis = self._words[part], self._ellipsis
        uses = [self._common.get(word, 0) for word in words]
        kept = list(words)
        order = sorted(range(len(words)), key=uses.__getitem__, reverse=True)[:-1]
        saved = accumulate(len(words[place]) for place in order)
        for place, cells in zip(order, saved, strict=True):
            if not uses[place]:
                break
            kept[place] = ""
            if len(part) - cells <= width and cells_of(text := _with_gaps(kept, ellipsis)) <= width:
                if uses[place] < len(self._words) and not any(kept[place:]):  # its start may still fit
                    return _cut_end(_with_gaps([*kept[:place], *words[place:]], ellipsis), width, ellipsis)
                return text
        text = _with_gaps(kept, ellipsis)
        return _cut_end(text, width + (marked and not kept[0]), ellipsis)


def _with_gaps(words: Sequence[str], ellipsis: str) -> str:
    text, gap = "", False
    for word in words:
        if word:
            text += word
        elif not gap:
            text = text.rstrip(_JOINTS) + ellipsis
        gap = not word
    return text


def _with_ends(text: str, names: list[str], width: int, ellipsis: str) -> dict[str, str]:
    """For names that were all cut to `text` and differ only near their ends: its start, and those ends."""
    start = len(names[0][: shared_length(names)].rstrip("0123456789"))
    room = width - max(cells_of(name[start:]) for name in names) - 1
    if room < width // 2 or not text.endswith(ellipsis):
        return {}
    head = start_of(text, room).rstrip(_JOINTS + ellipsis)
    return {name: head + ellipsis + name[start:] for name in names}


def _from_difference(names: list[str], width: int, ellipsis: str) -> dict[str, str]:
    """For names that still look the same: show each around the place where it differs from its nearest."""
    ordered = sorted(names)
    shared = [0, *map(shared_length, pairwise(ordered)), 0]
    short = {}
    for place, name in enumerate(ordered):
        if cells_of(name) <= width:
            short[name] = name
            continue
        differs_at = max(shared[place : place + 2])
        # Where they differ in a folder, half of the room goes to the run's own name.
        in_folder = "/" in name[differs_at:] and cells_of(name[differs_at:]) > width >= 2 * _SHORTEST_PART
        room = width // 2 if in_folder else width
        start = min(_word_start(name, differs_at, room // 2), len(name) - len(_end_of(name, room - 1)))
        text = _cut_end((ellipsis if start and room > 1 else "") + name[start:], room, ellipsis)
        short[name] = text + _end_of(name, width - cells_of(text)).lstrip(_JOINTS) if in_folder else text
    return short


def _word_start(name: str, place: int, most: int) -> int:
    """Of the word that holds `place`, unless that is more than `most` cells back."""
    start = max(name.rfind(joint, 0, place) for joint in _JOINTS + "/") + 1
    return start if cells_of(name[start:place]) < most else place


def _end_of(text: str, width: int) -> str:
    return start_of(text[::-1], width)[::-1]


def _cut_end(text: str, width: int, ellipsis: str) -> str:
    if cells_of(text) <= width:
        return text
    return (
        start_of(text, width - 1).rstrip(_JOINTS + ellipsis) + ellipsis
        if width > 2
        else start_of(text, width)
    )
