"""Which runs repeat one configuration with another seed or fold."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from tsmon.analysis.comparison.sweep.names import Token, is_whole, parse

Stem = tuple[Token, ...]  # what a name says of the configuration
Settings = frozenset[tuple[str, Hashable]]

COUNTING_WORDS = frozenset(
    ["run", "trial", "try", "attempt", "exp", "experiment", "job", "task", "slurm", "version"]
)
_USUAL_SEEDS = frozenset((42, 123, 1234, 1337, 3407))
_JOB_ID = 10_000
_LETTER = re.compile("(?:run[-_])?[a-zA-Z]")
_TWO_WORDS = re.compile("([a-z]+-[a-z]+)-([0-9]+)")


class Draw(NamedTuple):
    """A run's seed and fold. Runs of two configurations with the same draw are a pair."""

    seed: tuple[Hashable, ...]  # empty if unknown
    fold: tuple[Hashable, ...]


class Repeats(NamedTuple):
    stems: list[Stem]  # one for each run
    draws: list[Draw]  # one for each run
    groups: list[list[int]]  # the runs' indices; every run is in one


def find_repeats(
    names: Sequence[str],
    settings: Sequence[Settings],
    recorded: Sequence[Draw],
    lengths: Sequence[int | None],
) -> Repeats:
    """Runs are repeats if they differ in their seed or fold, and in nothing else of their settings or names.

    For each run: `settings` holds the recorded parameters that vary in the sweep, `recorded` its seed and
    fold as far as its files give them, and `lengths` the planned steps.
    """
    seeds = [draw.seed + draw.fold for draw in recorded]
    parsed = [parse(name) for name in names]
    stems = [name.tokens for name in parsed]
    marks: list[tuple[object, ...]] = [name.seeds + name.folds for name in parsed]
    seeds_vary = len({seed for seed in seeds if seed}) > 1
    seeded = {index: stems[index] for index, mark in enumerate(marks) if mark}
    seeded |= _without_serial(seeded)
    # The first run of a configuration often has no seed in its name, and its reruns do.
    rerun = set(map(_meaning, seeded.values()))
    unmarked = {
        index: stem for index, stem in enumerate(stems) if not marks[index] and _meaning(stem) not in rerun
    }
    for index, (stem, number) in _numbered(unmarked, seeds if seeds_vary else None).items():
        stems[index], marks[index] = stem, (number,)
    stems = [seeded.get(index, stem) for index, stem in enumerate(stems)]
    if seeds_vary and _are_generated(names):
        stems = [()] * len(names)

    draws = [
        Draw(name.seeds or own.seed or (() if name.folds or own.fold else mark), name.folds or own.fold)
        for name, own, mark in zip(parsed, recorded, marks, strict=True)
    ]

    alike = defaultdict(list)
    for index, meaning in enumerate(map(_meaning, stems)):
        # Another number of steps means another configuration, unless a named seed or a fold explains it.
        alike[meaning, None if meaning in rerun or draws[index].fold else lengths[index]].append(index)
    groups = []
    for members in alike.values():
        for same in _by_settings(members, settings):
            # Runs with the same seed are no repeats: the code or the data may have changed between them.
            reseeded = len({marks[i] for i in same}) > 1 or len({seeds[i] for i in same if seeds[i]}) > 1
            groups += [same] if reseeded else [[index] for index in same]
    return Repeats(stems, draws, sorted(groups))


def _meaning(stem: Stem) -> Hashable:
    """The same for `lr0.001` and `lr-1e-3`."""
    return tuple(token.text if token.value is None else (token.key, token.value) for token in stem)


def _by_settings(members: list[int], settings: Sequence[Settings]) -> list[list[int]]:
    """A run that has yet to record its settings joins the others of its name, if those agree."""
    parts = defaultdict(list)
    for index in members:
        parts[settings[index]].append(index)
    fullest = max(parts, key=len)
    return [members] if all(part <= fullest for part in parts) else list(parts.values())


def _numbered(
    stems: Mapping[int, Stem], seeds: Sequence[tuple[Hashable, ...]] | None
) -> dict[int, tuple[Stem, float]]:
    """The names whose bare number counts repeats, as in `lora_42` and `lora/run_1`, split at that number."""
    found = {index: split for index, stem in stems.items() if (split := _split_number(stem))}
    numbers_by_stem = defaultdict(set)
    for stem, _, number in found.values():
        numbers_by_stem[stem].add(number)
    numbers = {number for _, _, number in found.values()}
    words = {word for _, word, _ in found.values()}
    if not numbers:
        return {}
    counted = min(numbers) <= 1 and max(numbers) - min(numbers) == len(numbers) - 1
    if seeds:
        are_seeds = all(number in seeds[index] for index, (_, _, number) in found.items() if seeds[index])
        repeats = are_seeds or counted or words <= COUNTING_WORDS or min(numbers) >= _JOB_ID
    else:
        # The same word before every number names a parameter, as in `layers_2`. Numbers after a single
        # stem, as in `run-0` to `run-9`, may count the trials of a search.
        named = len(words) == 1 and not words <= COUNTING_WORDS | {""}
        recurring = sum(len(its) > 1 for its in numbers_by_stem.values()) > 1
        usual = all(any(0 <= number - seed < 10 for seed in (0, *_USUAL_SEEDS)) for number in numbers)
        seedlike = not numbers.isdisjoint(_USUAL_SEEDS) and (usual or not named)
        repeats = seedlike or (counted and recurring and not named)
    return {index: (stem, number) for index, (stem, _, number) in found.items()} if repeats else {}


def _without_serial(stems: Mapping[int, Stem]) -> dict[int, Stem]:
    """The stems without a job id or trial number, if each run has its own."""
    found = {index: split for index, stem in stems.items() if (split := _split_number(stem))}
    serial = all(word in COUNTING_WORDS or number >= _JOB_ID for _, word, number in found.values())
    if serial and len({number for _, _, number in found.values()}) == len(stems) > 2:
        return {index: stem for index, (stem, _, _) in found.items()}
    return {}


def _split_number(stem: Stem) -> tuple[Stem, str, float] | None:
    """The rest of the stem, the word before its number, and the number."""
    counting = [place for place, token in enumerate(stem) if token.key.lower() in COUNTING_WORDS]
    place = counting[-1] if counting else len(stem) - 1
    if not stem or not is_whole(token := stem[place]) or not isinstance(token.value, float):
        return None
    if not counting and token.key and token.text[len(token.key)].isdigit():  # `gpt2`, `r8`
        return None
    word = (Token(token.key),) if token.key and not counting else ()
    return stem[:place] + word + stem[place + 1 :], token.key.lower(), token.value


def _are_generated(names: Sequence[str]) -> bool:
    """Whether the names say nothing: `a`, `b` and `c`, or W&B's `brisk-sun-12`, which never recur."""
    if len({name.rpartition("/")[0] for name in names}) > 1:
        return False
    ends = [name.rpartition("/")[2] for name in names]
    if all(map(_LETTER.fullmatch, ends)):
        return True
    found = [match for end in ends if (match := _TWO_WORDS.fullmatch(end))]
    return all(len({match[part] for match in found}) == len(names) for part in (1, 2))
