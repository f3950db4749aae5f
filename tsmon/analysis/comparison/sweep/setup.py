"""All that a comparison takes from names and parameters, worked out once while those stay the same."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from tsmon.analysis.comparison.params import Member, has_no_adapter, split_params
from tsmon.analysis.comparison.sweep.factors import (
    Factor,
    Value,
    comparable,
    distinct,
    is_fold,
    is_seed,
    is_setting,
    name_factors,
    recorded_factor,
)
from tsmon.analysis.comparison.sweep.names import parse, without_shared
from tsmon.analysis.comparison.sweep.repeats import Draw, Repeats, Settings, find_repeats
from tsmon.frameworks.table import ANY
from tsmon.model.params import Param
from tsmon.model.run import Run, RunMap

_LONGEST_NAME = 60  # characters; a group whose parameters take more is named as its runs are
_SETUPS_KEPT = 3

Grouping = Mapping[str, Sequence[int]]  # the runs' indices, by the name of their group


class Setup:
    """The labels, parameters and groups of some runs. Indices refer to their order in `members`."""

    def __init__(self, members: Sequence[Member]) -> None:
        self.members = members
        self.memo: dict[object, Any] = {}  # for results that belong to these runs, freed with this
        self._groupings: dict[tuple[str, ...], Grouping] = {}

    @cached_property
    def labels(self) -> tuple[dict[str, str], str]:
        """By path, each name without what all share; and that part."""
        labels, shared = without_shared([member.name for member in self.members])
        return {member.path: label for member, label in zip(self.members, labels, strict=True)}, shared

    @cached_property
    def params(self) -> tuple[dict[str, dict[str, Param]], int]:
        return split_params(self.members)

    @cached_property
    def factors(self) -> list[Factor]:
        """What the sweep varies, the seed apart."""
        recorded = [recorded_factor(key, self._params) for key in self._setting_keys]
        return distinct(recorded, self._named)

    @cached_property
    def keys(self) -> list[str]:
        """What runs can be grouped by, with those that vary first."""
        recorded = dict.fromkeys(key for member in self.members for key in member.params)
        varying = [factor.key for factor in (*self.factors, *self._named)]
        seeded = [key for key in Draw._fields if any(self._in_names(key))]
        return list(dict.fromkeys([*varying, *seeded, *self.params[0], *recorded]))

    @property
    def draws(self) -> list[Draw]:
        return self._repeats.draws

    def key_for(self, typed: str) -> str | None:
        """The key itself, or the only one that it is the last part of, as `r` is of `adapter.r`."""
        if (key := ANY.params.short.get(typed)) in self.params[0] and typed not in self.params[0]:
            return key
        longer = [key for key in self.keys if key.endswith(f".{typed}")]
        return typed if typed in self.keys else longer[0] if len(longer) == 1 else None

    def grouping(self, keys: Sequence[str] | None) -> Grouping:
        """By the values of these keys, or with None by repeats. Empty if there are no keys or no repeats."""
        if keys is None:
            return self._repeats_by_name
        if keys and tuple(keys) not in self._groupings:
            factors, groups = [self._factor(key) for key in keys], defaultdict(list)
            for index in range(len(self.members)):
                groups[_phrase(factors, index)].append(index)
            self._groupings[tuple(keys)] = dict(groups)
        return self._groupings.get(tuple(keys), {})

    def _factor(self, key: str) -> Factor:
        found = next((factor for factor in (*self.factors, *self._named) if factor.key == key), None)
        named = self._in_names(key) if key in Draw._fields else []
        if not found and any(named) and key not in self.params[0]:
            values = [Value(f"{one[0]:.0f}", one[0], f"{key}={one[0]:.0f}") if one else None for one in named]
            return Factor(key, values, recorded=False)
        return found or recorded_factor(key, self._params)

    def _in_names(self, key: str) -> list[tuple[float, ...]]:
        """The seeds or the folds that each name gives."""
        names = [parse(member.name) for member in self.members]
        return [name.seeds if key == "seed" else name.folds for name in names]

    @cached_property
    def _params(self) -> list[Mapping[str, Param]]:
        """Those in force, with the lack of an adapter as a value where that is known."""
        differing, found = self.params[0], []
        for member in self.members:
            unused = [key for key in member.overridden if key in differing]
            unused += ["adapter.peft_type"] * ("adapter.peft_type" in differing and has_no_adapter(member))
            found.append({**member.params, **dict.fromkeys(unused)} if unused else member.params)
        return found

    @cached_property
    def _named(self) -> list[Factor]:
        return name_factors(self._repeats.stems)

    @cached_property
    def _setting_keys(self) -> list[str]:
        """The recorded parameters that differ between configurations."""
        seeds = {(name := parse(member.name)).seeds + name.folds for member in self.members}
        seeded = len(seeds) > 1 and all(seeds)
        return [
            key for key in self.params[0] if is_setting(key) and not (seeded and self._is_identifier(key))
        ]

    def _is_identifier(self, key: str) -> bool:
        """Whether each run has a text of its own here, as in a script's own `run_id`."""
        values = [value for value in self.params[0][key].values() if value is not None]
        return (
            all(isinstance(value, str) for value in values) and len(set(map(str, values))) == len(values) > 2
        )

    @cached_property
    def _repeats(self) -> Repeats:
        setting_keys = self._setting_keys
        drawn_keys = [list(filter(test, self.params[0])) for test in (is_seed, is_fold)]
        settings: list[Settings] = []
        draws = []
        for params in self._params:
            settings.append(frozenset((k, comparable(k, params[k])) for k in setting_keys if k in params))
            seed, fold = (tuple(comparable(k, params[k]) for k in keys if k in params) for keys in drawn_keys)
            draws.append(Draw(seed, fold))
        names, lengths = [one.name for one in self.members], [one.max_steps for one in self.members]
        return find_repeats(names, settings, draws, lengths)

    @cached_property
    def _repeats_by_name(self) -> Grouping:
        groups = self._repeats.groups
        if len(groups) == len(self.members):
            return {}
        # A group is named after its run with the most recorded parameters.
        fullest = [max(group, key=lambda index: len(self.members[index].params)) for group in groups]
        stems = ["-".join(token.text for token in self._repeats.stems[index]) for index in fullest]
        by_stem = [stem or "repeats" for stem in without_shared(stems)[0]]
        needed = _telling_apart(self.factors, fullest)
        by_factors = [_phrase(needed, index) for index in fullest]
        # Words in names are the user's own terms for their configurations.
        worded = any(value and value.number is None for factor in self._named for value in set(factor.values))
        unwieldy = not needed or max(map(len, by_factors)) > _LONGEST_NAME or "=?" in "".join(by_factors)
        choices = (by_stem, by_factors) if worded or unwieldy else (by_factors, by_stem)
        names = next((names for names in choices if all(names) and len(set(names)) == len(groups)), None)
        if names is None:
            uses, labels = Counter(choices[0]), list(self.labels[0].values())
            pairs = zip(choices[0], fullest, strict=True)
            names = [name if uses[name] == 1 else f"{name} ({labels[index]})" for name, index in pairs]
        return dict(zip(names, groups, strict=True))


def _telling_apart(factors: Sequence[Factor], indices: Sequence[int]) -> list[Factor]:
    """The factors that each tell some of these runs apart, beyond those before them."""
    needed, parts = [], 1
    seen: list[tuple[Value | None, ...]] = [()] * len(indices)
    for factor in factors:
        more = [(*values, factor.values[index]) for values, index in zip(seen, indices, strict=True)]
        if len(set(more)) > parts:
            needed.append(factor)
            seen, parts = more, len(set(more))
    return needed


def _phrase(factors: Sequence[Factor], index: int) -> str:
    values = [(factor.key, factor.values[index]) for factor in factors]
    return ", ".join(filter(None, (value.phrase if value else f"{key}=?" for key, value in values))) or "none"


_members = RunMap(
    lambda run: Member(run.name, run.path, run.params, run.overridden, run.max_steps, run.framework)
)
_recent: list[Setup] = []


def setup_of(runs: Sequence[Run]) -> Setup:
    """The same object for as long as the runs differ only in what they have logged."""
    members = _members(runs)
    setup = next((known for known in _recent if known.members == members), None) or Setup(members)
    setup.members = members  # an equal list, whose items the next comparison will find identical
    _recent[:] = [setup, *(known for known in _recent if known is not setup)][:_SETUPS_KEPT]
    return setup
